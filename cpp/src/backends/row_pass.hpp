// A parallel pass over the rows, in tiles. The partition depends on the shape alone, so sums are
// rounded alike for any thread count and memory layout.
#pragma once

#include <algorithm>
#include <cmath>

#include "backends/dense_data.hpp"
#include "backends/score_evaluator.hpp"
#include "backends/weight_cache.hpp"
#include "util/parallel_reduce.hpp"

namespace filterl2 {

inline constexpr Index kMaxTileRowCount = 512;

/// A value for each row of a tile. It is aligned, so Eigen sums it in one order at any address.
template <class T>
using TileColumn = Eigen::Array<T, Eigen::Dynamic, 1, 0, kMaxTileRowCount>;

/// One thread's buffers.
template <class T>
struct WeightedTile {
  Tile<T> values;
  RowRange rows;
  RowRange next_rows;                 // of this thread
  TileColumn<double> sample_weights;  // w
  TileColumn<double> kept;            // c
  double nonfinite_weight = 0;
  Matrix scores;

  /// Valid until the next call.
  const Matrix& evaluate(const ScoreEvaluator<T>& evaluator, Index score_count) {
    scores.resize(rows.count, score_count);
    const TileColumn<double> weights = sample_weights * kept;
    evaluator.evaluate(values, rows, weights.matrix(), scores);
    return scores;
  }
};

template <class T>
class RowPass {
 public:
  /// A task of `min_task_row_count` rows must be enough work to pay for merging its part.
  /// `direction_count` is how many the pass projects on, if that is most of its work.
  RowPass(const DenseData& problem, const ParallelExecutor& executor, Index min_task_row_count = 1,
          Index direction_count = 0)
      : problem_(problem), executor_(executor) {
    const Index column_count = problem.view.get_column_count();
    const Index row_bytes = column_count * Index{sizeof(T)};
    if (2 * column_count < 3 * simd::kWidth<T>) {
      tile_row_count_ = kMaxTileRowCount * Index{sizeof(float)} / Index{sizeof(T)};
    } else if (column_count > kColumnsPerDot * direction_count) {
      layout_ = TileLayout::kRows;
      tile_row_count_ =
          std::clamp<Index>(kTileBytes / row_bytes / 24, 1, row_bytes <= 128 ? 8 : 4) * 24;
    }
    task_row_count_ =
        round_up(std::clamp(kTaskValueCount / column_count, min_task_row_count, kMaxTaskRowCount),
                 tile_row_count_);
    tile_row_count_ = std::min(tile_row_count_, problem.view.get_row_count());
  }

  /// Calls `visit(part, tile)` for each tile of a task, where `part` comes from `make_part()`, and
  /// then `merge(part)` in task order. Only the tile's ranges of rows are set.
  template <class MakePart, class Visit, class Merge>
  void reduce_unloaded(MakePart make_part, Visit visit, Merge merge) const {
    const MatrixView& view = problem_.view;
    const auto make_worker = [&] {
      return [&, tile = WeightedTile<T>{{view, tile_row_count_, view.get_column_count(), layout_}}](
                 Index task) mutable {
        auto part = make_part();
        const Index end = std::min(view.get_row_count(), (task + 1) * task_row_count_);
        for (Index first = task * task_row_count_; first < end; first += tile_row_count_) {
          tile.rows = {first, std::min(tile_row_count_, end - first)};
          tile.next_rows = {first + tile.rows.count,
                            std::min(tile_row_count_, end - first - tile.rows.count)};
          visit(part, tile);
        }
        return part;
      };
    };
    const Index value_count = view.get_row_count() * std::max(view.get_column_count(), kMinRowCost);
    executor_.reduce(ceil_div(view.get_row_count(), task_row_count_), value_count, make_worker,
                     merge);
  }

  /// The same, with each tile loaded with `transform` and weighted by `rules`.
  template <class MakePart, class Visit, class Merge>
  void reduce(WeightCache& cache, const Rules& rules, const AffineTransform& transform,
              MakePart make_part, Visit visit, Merge merge) const {
    std::vector<Step> steps;
    const auto add_step = [&](const AffineTransform& target, const WeightRule* rule) {
      Step& step = steps.emplace_back(&target, rule);
      if (steps.size() == 1 || *steps[steps.size() - 2].transform != target)
        step.load = pack_transform(target);
      if (rule != nullptr)
        step.evaluator.emplace(rule->scores, std::holds_alternative<Threshold>(rule->action));
    };
    for (Index i = cache.begin_update(rules); i < std::ssize(rules); ++i) {
      add_step(rules[i]->scores.transform, rules[i].get());
    }
    add_step(transform, nullptr);
    const auto visit_loaded = [&](auto& part, WeightedTile<T>& tile) {
      tile.values.prefetch(tile.next_rows, 0, problem_.view.get_column_count());
      for (const Step& step : steps) {
        if (step.load) tile.values.load(tile.rows, 0, problem_.view.get_column_count(), *step.load);
        if (&step == steps.data()) read_weights(cache, tile);
        if (!step.evaluator) break;
        const ConstScoreBlock scores =
            tile.evaluate(*step.evaluator, step.rule->scores.get_count());
        std::visit([&](const auto& action) { apply_action(action, scores, tile.kept.matrix()); },
                   step.rule->action);
        if (const Vector& factors = step.rule->row_factors; factors.size() > 0)
          tile.kept *= factors.segment(tile.rows.first, tile.rows.count).array();
      }
      if (steps.size() > 1) cache.write(tile.rows, tile.kept.data());
      visit(part, tile);
    };
    reduce_unloaded(make_part, visit_loaded, merge);
    cache.end_update();
  }

  [[nodiscard]] PackedTransform<T> pack_transform(const AffineTransform& transform) const {
    PackedTransform<T> packed(transform);
    if (problem_.is_filled()) packed.set_fill(problem_.fill);
    return packed;
  }

 private:
  struct Step {
    const AffineTransform* transform;
    const WeightRule* rule;                  // null for the last step
    std::optional<PackedTransform<T>> load;  // unless the previous step has the same transform
    std::optional<ScoreEvaluator<T>> evaluator;
  };

  /// Also marks the rows of a loaded tile that are not finite.
  void read_weights(WeightCache& cache, WeightedTile<T>& tile) const {
    const RowRange rows = tile.rows;
    const T* const squares = tile.values.get_squares();
    int overflow_count = 0;
    for (Index i = 0; i < rows.count; ++i)
      overflow_count += squares[i] <= std::numeric_limits<T>::max() ? 0 : 1;
    for (Index i = 0; i < rows.count && overflow_count > 0; ++i) {
      if (!std::isfinite(squares[i]) && !cache.is_nonfinite(rows[i]) &&
          !problem_.view.is_row_finite(rows[i], problem_.is_filled())) {
        cache.mark_nonfinite(rows[i]);
      }
    }
    tile.sample_weights.setOnes(rows.count);
    if (problem_.sample_weight != nullptr) {
      tile.sample_weights = Eigen::ArrayXd::Map(problem_.sample_weight + rows.first, rows.count);
    }
    tile.kept.resize(rows.count);
    tile.nonfinite_weight = 0;
    if (!cache.read(rows, tile.kept.data())) return;
    for (Index i = 0; i < rows.count; ++i) {
      if (!cache.is_nonfinite(rows[i])) continue;
      const double weight = std::exchange(tile.sample_weights[i], 0);
      tile.nonfinite_weight += problem_.is_empty(rows[i]) ? 0 : weight;
    }
  }

  static constexpr Index kTileBytes = Index{192} << 10;     // it shares the L2 cache with the next
  static constexpr Index kTaskValueCount = Index{1} << 19;  // amortizes the locking
  static constexpr Index kMinRowCost = 4;                   // in values, for the row's weight
  /// A dot product ends in a sum across lanes, which costs about as much as this many columns.
  static constexpr Index kColumnsPerDot = 8;
  static constexpr Index kMaxTaskRowCount = 12288;  // float32 sums stay accurate this long

  const DenseData& problem_;
  const ParallelExecutor& executor_;
  Index tile_row_count_ = 96;  // a tile fits in the L2 cache, and a narrow one in L1
  Index task_row_count_;
  TileLayout layout_ = TileLayout::kColumns;
};

}  // namespace filterl2
