// The operations of DenseBackend that pass over rows. dense_columns.cpp has the others.
#include "backends/dense_backend.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>

#include "backends/row_pass.hpp"
#include "kernels/quantiles.hpp"

namespace filterl2 {
namespace {

// Rows whose products outweigh merging a part of d x d values, or of a few vectors.
constexpr Index kMinScatterTaskRowCount = 768;
constexpr Index kMinProductTaskRowCount = 192;
constexpr double kMinKeptFraction = 0.5;  // a row with less is an outlier

/// One task's part of Moments, in the compute dtype.
template <class T>
struct TaskMoments {
  Moments scalars;
  RowMatrix<T> rows;  // the sum, the product, and if filled the present weights
};

void add_scalars(const Moments& part, Moments& total) {
  total.totals.nonfinite += part.totals.nonfinite;
  total.totals.finite += part.totals.finite;
  total.totals.surviving += part.totals.surviving;
  total.totals.kept += part.totals.kept;
  total.sum_of_squares += part.sum_of_squares;
  total.max_norms = total.max_norms.max(part.max_norms);
}

/// `values` where the weight is positive, with NaN as inf, and 0 elsewhere.
template <class T>
TileColumn<double> mask_values(const T* values, const TileColumn<double>& weights) {
  TileColumn<double> masked(weights.size());
  for (Index i = 0, count = weights.size(); i < count; ++i) {
    const double value = values[i];
    masked[i] = weights[i] > 0 ? (value < kInfinity ? value : kInfinity) : 0;
  }
  return masked;
}

template <class T>
void add_tile_moments(WeightedTile<T>& tile, const MomentRequest& request,
                      const PackedDirections<T>& vectors, const PackedDirections<T>& column_factors,
                      TaskMoments<T>& part) {
  const Index count = tile.rows.count;
  const TileColumn<double> weights = tile.sample_weights * tile.kept;
  const TileColumn<double> squares = mask_values(tile.values.get_squares(), weights);
  Moments scalars{{tile.nonfinite_weight, tile.sample_weights.sum(),
                   (tile.sample_weights * tile.kept.ceil()).sum(), weights.sum()},
                  (weights * squares).sum()};
  if (request.column_factors.size() > 0) {
    scalars.max_norms[0] = std::sqrt(squares.maxCoeff());
    if (!(scalars.max_norms[0] * request.column_factors.maxCoeff() <= part.scalars.max_norms[1])) {
      const T* const scaled = tile.values.compute_scaled_squares(column_factors.values.data());
      scalars.max_norms[1] = std::sqrt(mask_values(scaled, weights).maxCoeff());
    }
  }
  add_scalars(scalars, part.scalars);

  // The scatter matrix is (sqrt(w) y)'(sqrt(w) y). A product with vectors weights the projections
  // instead, and needs only the removed rows cleared.
  TileColumn<T> padded_factors(simd::pad_count<T>(count));
  padded_factors.template tail<simd::kWidth<T>>().setZero();
  auto factors = padded_factors.head(count);
  factors = TileColumn<double>(weights.ceil()).template cast<T>();
  const bool has_fractions = scalars.totals.kept != factors.sum();
  if (request.needs_scatter && has_fractions)
    factors = TileColumn<double>(weights.sqrt()).template cast<T>();
  if (factors.minCoeff() < 1) tile.values.scale_rows(padded_factors.data());
  if (!request.needs_scatter) factors = weights.template cast<T>();

  Panel<T> out = as_panel(part.rows, request.transform.origin.size());
  if (const Panel<T> presence = tile.values.get_presence(); presence.data != nullptr) {
    TileColumn<T> padded_weights = TileColumn<T>::Zero(padded_factors.size());
    padded_weights.head(count) = weights.template cast<T>();
    tile.values.add_weighted({padded_weights.data(), 1, count, 0}, presence,
                             {out.row(out.row_count - 1), 1, out.column_count, out.stride});
  }
  tile.values.add_weighted({factors.data(), 1, count, 0}, out);
  out.data += out.stride;
  if (request.needs_scatter) return tile.values.add_scatter(out);
  const Panel<T> projections = tile.values.project(vectors);
  for (Index j = 0; j < projections.row_count; ++j)
    Eigen::ArrayX<T>::Map(projections.row(j), count) *= factors;
  tile.values.add_weighted(projections, out);
}

}  // namespace

DenseBackend::DenseBackend(Problem problem, const ExecutionOptions& execution, bool caches_norms)
    : problem_{std::move(problem)},
      executor_{execution},
      cache_(problem_.view.get_row_count()),
      squared_norms_(caches_norms ? problem_.view.get_row_count() : 0) {}

BackendInfo DenseBackend::get_info() const {
  const MatrixView& view = problem_.view;
  return {.row_count = view.get_row_count(),
          .column_count = view.get_column_count(),
          .is_float32 = view.is_float32(),
          .is_weighted = problem_.sample_weight != nullptr,
          .is_filled = problem_.is_filled()};
}

std::unique_ptr<Backend> DenseBackend::fill_missing(const Vector& fill) {
  auto filled = std::make_unique<DenseBackend>(problem_, executor_, squared_norms_.size() > 0);
  if (!found_empty_rows_) found_empty_rows_ = problem_.view.find_empty_rows();
  filled->problem_.fill = fill;
  filled->set_empty_rows(*found_empty_rows_);
  return filled;
}

void DenseBackend::set_empty_rows(Eigen::ArrayX<bool> is_empty) {
  if (!is_empty.any()) return;
  for (Index row = 0; row < is_empty.size(); ++row) {
    if (is_empty[row]) cache_.mark_nonfinite(row);
  }
  problem_.empty_rows = std::move(is_empty);
}

Moments DenseBackend::compute_moments(const Rules& rules, const MomentRequest& request) {
  const Index column_count = problem_.view.get_column_count();
  const Index product_count = request.needs_scatter ? column_count : request.vectors.cols();
  const bool writes_norms = squared_norms_.size() > 0 && norm_transform_ != request.transform;
  if (writes_norms) norm_transform_.reset();
  Moments moments;
  dispatch([&]<class T>(T) {
    const PackedDirections<T> vectors(request.vectors);
    const PackedDirections<T> column_factors(request.column_factors);
    RowMatrix<double> total = RowMatrix<double>::Zero(
        1 + product_count + (problem_.is_filled() ? 1 : 0), simd::pad_count<T>(column_count));
    RowPass<T>(problem_, executor_,
               request.needs_scatter ? kMinScatterTaskRowCount : kMinProductTaskRowCount)
        .reduce(
            cache_, rules, request.transform,
            [&] { return TaskMoments<T>{{}, RowMatrix<T>::Zero(total.rows(), total.cols())}; },
            [&](TaskMoments<T>& part, WeightedTile<T>& tile) {
              if (writes_norms)
                std::copy_n(tile.values.get_squares(), tile.rows.count,
                            &squared_norms_[tile.rows.first]);
              add_tile_moments(tile, request, vectors, column_factors, part);
            },
            [&](const TaskMoments<T>& part) {
              add_scalars(part.scalars, moments);
              total += part.rows.template cast<double>();
            });
    moments.sum = total.row(0).head(column_count);
    const auto products = total.block(1, 0, product_count, column_count);
    if (problem_.is_filled())
      moments.present_weights = total.row(1 + product_count).head(column_count);
    if (request.needs_scatter) {
      moments.product = products.template selfadjointView<Eigen::Upper>();
    } else {
      moments.product = products.transpose();
    }
  });
  if (writes_norms) norm_transform_ = request.transform;
  return moments;
}

template <class MakePart, class Visit, class Merge>
void DenseBackend::reduce_scores(const Rules& rules, const RowScores& scores, MakePart make_part,
                                 Visit visit, Merge merge) {
  dispatch([&]<class T>(T) {
    const ScoreEvaluator<T> evaluator(scores);
    const auto visit_tile = [&](auto& part, WeightedTile<T>& tile) {
      visit(part, tile, tile.evaluate(evaluator, scores.get_count()));
    };
    RowPass<T>(problem_, executor_, 1, scores.directions.cols())
        .reduce(cache_, rules, scores.transform, make_part, visit_tile, merge);
  });
}

template <class Visit>
void DenseBackend::visit_scores(const Rules& rules, const RowScores& scores, Visit visit) {
  const auto visit_tile = [&](bool, auto& tile, const auto& values) { visit(tile, values); };
  reduce_scores(rules, scores, [] { return true; }, visit_tile, [](bool) {});
}

Histograms DenseBackend::compute_score_histograms(const Rules& rules, const RowScores& scores,
                                                  const HistogramRequest& request) {
  Histograms total = make_histograms(scores.get_count());
  const auto visit = [&](Histograms& part, auto& tile, const ConstScoreBlock& values) {
    add_to_histograms(request, values, tile.sample_weights.matrix(), tile.kept.matrix(), part);
  };
  const auto merge = [&](const Histograms& part) {
    total.weights += part.weights;
    total.counts += part.counts;
  };
  reduce_scores(rules, scores, [&] { return make_histograms(scores.get_count()); }, visit, merge);
  return total;
}

double DenseBackend::compute_max_score(const Rules& rules, const AffineTransform& transform,
                                       const Vector& direction, double center) {
  constexpr double kNormSafetyFactor = 0.99;  // for rounding
  const bool has_norms = norm_transform_ == transform;
  std::atomic<double> shared_max = 0;
  double max_score = 0;
  dispatch([&]<class T>(T) {
    const RowPass<T> pass(problem_, executor_);
    const PackedTransform<T> packed = pass.pack_transform(transform);
    const PackedDirections<T> directions(direction);
    const auto visit = [&](double& part, WeightedTile<T>& tile, RowRange rows) {
      const T* const projections = tile.values.project(directions).data;
      for (Index i = 0; i < rows.count; ++i) {
        const double score = std::abs(projections[i] - center);
        if (score > part && cache_.is_kept(rows[i]) &&
            (problem_.sample_weight == nullptr || problem_.sample_weight[rows[i]] > 0)) {
          part = score;
        }
      }
    };
    const auto make_part = [&] { return shared_max.load(std::memory_order_relaxed); };
    const auto merge = [&](double part) { shared_max = max_score = std::max(max_score, part); };
    if (!has_norms || !cache_.holds(rules)) {
      const auto visit_all_rows = [&](double& part, WeightedTile<T>& tile) {
        visit(part, tile, tile.rows);
      };
      return pass.reduce(cache_, rules, transform, make_part, visit_all_rows, merge);
    }
    // No projection exceeds its row's norm, so most rows need not be read.
    const auto visit_long_rows = [&](double& part, WeightedTile<T>& tile) {
      const auto min_square =
          static_cast<float>(square(std::max(0.0, kNormSafetyFactor * part - std::abs(center))));
      std::array<Index, kMaxTileRowCount> indices;
      RowRange rows{0, 0, indices.data()};
      for (Index row = tile.rows.first; row < tile.rows.first + tile.rows.count; ++row) {
        indices[rows.count] = row;
        rows.count += squared_norms_[row] >= min_square ? 1 : 0;
      }
      tile.values.load(rows, 0, problem_.view.get_column_count(), packed);
      visit(part, tile, rows);
    };
    pass.reduce_unloaded(make_part, visit_long_rows, merge);
  });
  return max_score;
}

double DenseBackend::compute_max_abs(const Rules& rules, const Vector& origin) {
  double max_abs = 0;
  const auto visit = [&](double& part, auto& tile, const ConstScoreBlock&) {
    for (Index i = 0; i < tile.rows.count; ++i) {
      for (Index j = 0; j < origin.size() && tile.sample_weights[i] * tile.kept[i] > 0; ++j) {
        part = std::max<double>(part, std::abs(tile.values.get_value(i, j)));
      }
    }
  };
  const auto merge = [&](double part) { max_abs = std::max(max_abs, part); };
  reduce_scores(rules, {{origin, 0.5}}, [] { return 0.0; }, visit, merge);
  return max_abs;
}

Vector DenseBackend::compute_kept(const Rules& rules) {
  Vector kept(problem_.view.get_row_count());
  write_row_outputs(rules, std::nullopt, {kept.data()});
  if (problem_.empty_rows.size() > 0) kept = problem_.empty_rows.select(0, kept);
  return kept;
}

Draw DenseBackend::draw_subsample(const Rules& rules, const Vector& levels) {
  const Index row_count = problem_.view.get_row_count();
  const Vector weights =
      rules.empty() ? Vector() : compute_kept(rules).cwiseProduct(get_sample_weights());
  const double* const data = rules.empty() ? problem_.sample_weight : weights.data();
  Draw draw{nullptr, Vector::Zero(levels.size()), static_cast<double>(row_count),
            static_cast<double>(row_count)};
  // Sums of blocks let the search skip most rows. A fixed size sums in one order at any address.
  constexpr Index kBlockSize = 16;
  Vector block_sums(data != nullptr ? row_count / kBlockSize : 0);
  if (data != nullptr) {
    for (Index block = 0; block < block_sums.size(); ++block)
      block_sums[block] = Eigen::Vector<double, kBlockSize>::Map(data + block * kBlockSize).sum();
    draw.total_weight =
        std::accumulate(data + block_sums.size() * kBlockSize, data + row_count, block_sums.sum());
    draw.positive_row_count =
        static_cast<double>((Vector::Map(data, row_count).array() > 0).count());
  }
  std::vector<Index> rows;
  double cumulative_weight = 0;
  Index row = 0;
  Index next_row = 0;
  for (const double level : levels) {
    const double position = level * draw.total_weight;
    if (data == nullptr) row = std::min(static_cast<Index>(position), row_count - 1);
    for (; data != nullptr && cumulative_weight <= position && next_row < row_count; ++next_row) {
      for (Index block = next_row / kBlockSize;
           next_row % kBlockSize == 0 && block + 1 < block_sums.size() &&
           cumulative_weight + block_sums[block] < (1 - kWeightTolerance) * position;
           next_row += kBlockSize) {
        cumulative_weight += block_sums[block++];
      }
      cumulative_weight += data[next_row];
      if (data[next_row] > 0) row = next_row;
    }
    if (rows.empty() || rows.back() != row) rows.push_back(row);
    ++draw.multiplicities[std::ssize(rows) - 1];
  }
  draw.multiplicities.conservativeResize(std::ssize(rows));

  auto backend =
      std::make_unique<DenseBackend>(Problem{problem_.view.select_rows(rows)}, executor_);
  if (problem_.sample_weight != nullptr) {
    backend->sample_weights_ = Vector::Map(problem_.sample_weight, row_count)(rows);
    backend->problem_.sample_weight = backend->sample_weights_.data();
  }
  backend->problem_.fill = problem_.fill;
  if (problem_.empty_rows.size() > 0) backend->set_empty_rows(problem_.empty_rows(rows));
  draw.backend = std::move(backend);
  return draw;
}

Vector DenseBackend::get_sample_weights() {
  const Index row_count = problem_.view.get_row_count();
  if (problem_.sample_weight == nullptr) return Vector::Ones(row_count);
  return Vector::Map(problem_.sample_weight, row_count);
}

RowValues DenseBackend::evaluate_rows(const Rules& rules, const RowScores& scores) {
  const Index row_count = problem_.view.get_row_count();
  RowValues values{Vector(row_count), Vector(row_count), Matrix(row_count, scores.get_count())};
  visit_scores(rules, scores, [&](auto& tile, const ConstScoreBlock& block) {
    values.sample_weights.segment(tile.rows.first, tile.rows.count) = tile.sample_weights;
    values.kept.segment(tile.rows.first, tile.rows.count) = tile.kept;
    values.scores.middleRows(tile.rows.first, tile.rows.count) = block;
  });
  return values;
}

void DenseBackend::write_row_outputs(const Rules& rules, const std::optional<OutlierScorer>& scorer,
                                     RowOutputs outputs) {
  const RowScores scores = scorer ? scorer->scores : make_empty_scores(*this);
  visit_scores(rules, scores, [&](auto& tile, const ConstScoreBlock& block) {
    std::copy_n(tile.kept.data(), tile.rows.count, outputs.weights + tile.rows.first);
    const Vector values = scorer ? compute_outlier_scores(*scorer, block) : Vector();
    for (Index i = 0; i < values.size(); ++i) {
      const double score = values[i] + (tile.kept[i] < kMinKeptFraction ? 1 : 0);
      outputs.scores[tile.rows.first + i] =
          cache_.is_nonfinite(tile.rows.first + i) ? kInfinity : score;
    }
  });
  for (Index row = 0; row < problem_.empty_rows.size(); ++row) {
    if (!problem_.empty_rows[row]) continue;
    outputs.weights[row] = 1;
    if (scorer) outputs.scores[row] = 0;
  }
}

Vector DenseBackend::compute_margins(const Rules& rules) {
  Rules partial_rules = rules;
  std::erase_if(partial_rules, [](const auto& rule) { return rule->is_binary(); });
  Vector margins = Vector::Zero(problem_.view.get_row_count());
  if (!partial_rules.empty())
    margins = (1 - compute_kept(partial_rules).array()) / (1 - kMinKeptFraction);
  for (const auto& rule : rules) {
    if (!rule->is_binary()) continue;
    visit_scores({}, rule->scores, [&](auto& tile, const ConstScoreBlock& block) {
      auto part = margins.segment(tile.rows.first, tile.rows.count);
      raise_margins(std::get<Threshold>(rule->action), block, part);
      part = (tile.kept > 0).select(part, kInfinity);
    });
  }
  if (problem_.empty_rows.size() > 0) margins = problem_.empty_rows.select(0, margins);
  return margins;
}

}  // namespace filterl2
