#include "methods/column_profile.hpp"

#include <bit>
#include <vector>

#include "kernels/quantiles.hpp"
#include "util/precision.hpp"

namespace filterl2 {
namespace {

/// The scale to try next: `request.scale` if the median nonzero norm is in range.
double select_scale(const Matrix& norms, const ColumnRequest& request, const Precision& precision) {
  const auto squares = norms.col(RowScores::kNorm).array().square();
  const auto is_used = request.weights.array() > 0 && norms.col(RowScores::kScaledNorm).array() > 0;
  if (!(is_used && !(squares > precision.min_square && squares < precision.max_square)).any()) {
    return request.scale;
  }
  Quantiles<double> quantiles(is_used.select(request.weights, 0));
  quantiles.sort_columns(norms.col(RowScores::kNorm));
  const double median = quantiles.get_median(0);
  if (precision.is_in_range(square(median))) return request.scale;
  const double factor = median < 1 ? precision.min_square : 1 / precision.min_square;
  return precision.compute_scale(std::max(factor / request.scale, kTiny));
}

ColumnStatistics describe_distances(const GramEmbedding& embedding, const ColumnRequest& request) {
  constexpr double kMaxCopyDistance = 0.01;  // in median distances; covers a float32 Gram matrix
  const Vector distances = embedding.compute_median_distances(request.weights);
  ColumnStatistics statistics{.norms = Matrix(distances.size(), 2),
                              .fingerprints = Vector(distances.size())};
  statistics.norms << distances * request.scale / embedding.get_unit(), distances.cwiseSign();
  for (Index row = 0; row < distances.size(); ++row) {
    Index first_copy = 0;
    while (embedding.compute_distance(row, first_copy) > kMaxCopyDistance * distances[row])
      ++first_copy;
    statistics.fingerprints[row] = static_cast<double>(first_copy);
  }
  return statistics;
}

}  // namespace

ColumnProfile::ColumnProfile(Backend& rows, const GramEmbedding* embedding, ColumnRequest request,
                             bool ignores_columns)
    : embedding_(embedding), request_(std::move(request)) {
  constexpr int kMaxAttemptCount = 4;  // enough steps to reach either end of the range
  Backend& source = embedding != nullptr ? embedding->get_source() : rows;
  const Precision precision(source.get_info().is_float32);
  for (int attempt = 1;; ++attempt) {
    statistics_ = std::make_shared<const ColumnStatistics>(
        embedding != nullptr && ignores_columns ? describe_distances(*embedding, request_)
                                                : source.describe_columns(request_));
    const double scale = select_scale(statistics_->norms, request_, precision);
    if (scale == request_.scale || attempt == kMaxAttemptCount) break;
    request_.scale = scale;
  }
  if (embedding == nullptr) {
    norms_ = {{statistics_->medians, request_.scale}, statistics_->factors};
    norms_.missing_scales = statistics_->missing_scales;
  } else {
    norms_.transform = {Vector::Zero(request_.weights.size()),
                        std::min(request_.scale / embedding->get_unit(), 0x1p1022)};
    norms_.precomputed_norms = statistics_;
  }
}

ColumnProfile::ColumnProfile(const Vector& norms, Index column_count, double step) {
  ColumnStatistics statistics{
      .max_step = step, .norms = Matrix(norms.size(), 2), .fingerprints = norms};
  statistics.norms << norms, norms.cwiseSign();
  statistics_ = std::make_shared<const ColumnStatistics>(std::move(statistics));
  norms_ = {.transform = {Vector::Zero(column_count)}, .precomputed_norms = statistics_};
}

Matrix ColumnProfile::compute_floors(const Matrix& directions, double min_floor) const {
  Matrix floors = Matrix::Zero(directions.cols(), 2);
  // This bound usually holds on wide data, where the floors would cost passes and memory.
  if (std::max(statistics_->max_step, statistics_->max_tail_scale) <= min_floor) return floors;
  if (embedding_ == nullptr && norms_.precomputed_norms) {
    floors.col(0).setConstant(statistics_->max_step);
    return floors;
  }
  ColumnRequest request = request_;
  std::optional<ColumnStatistics> described;
  if (!std::exchange(request.needs_columns, true))
    described = embedding_->get_source().describe_columns(request);
  const ColumnStatistics& columns = described ? *described : *statistics_;
  const Matrix lifted = embedding_ != nullptr ? embedding_->lift_vectors(directions) : Matrix();
  for (Index j = 0; j < directions.cols(); ++j) {
    const auto magnitudes = (embedding_ != nullptr ? lifted : directions).col(j).cwiseAbs();
    floors(j, 0) = magnitudes.cwiseProduct(columns.steps).maxCoeff();
    floors(j, 1) = magnitudes.cwiseProduct(columns.tail_scales).maxCoeff();
  }
  return floors;
}

CopyCounts estimate_copy_counts(const Vector& fingerprints, const Vector& weights,
                                double source_row_count) {
  // An open-addressing hash table; std::unordered_map would allocate for each row.
  const std::size_t mask = std::bit_ceil<std::size_t>(2 * weights.size()) - 1;
  std::vector<std::pair<std::uint64_t, Index>> slots(mask + 1);
  Eigen::Array4d at_least = Eigen::Array4d::Zero();  // distinct rows with over 0, 1 and 2 copies
  for (Index row = 0; row < weights.size(); ++row) {
    if (weights[row] == 0) continue;
    const auto key = std::bit_cast<std::uint64_t>(fingerprints[row]);
    std::size_t index = Random(key).draw_bits() & mask;
    while (slots[index].second > 0 && slots[index].first != key) index = (index + 1) & mask;
    slots[index].first = key;
    ++at_least[std::min<Index>(slots[index].second++, 3)];
  }
  const double row_count = at_least.sum();
  const double singles = at_least[0] - at_least[1];
  const double doubles = at_least[1] - at_least[2];
  // Chao and Lin's estimate of the distinct rows that a sample without replacement has missed.
  double missed_count = 0;
  if (singles > 0 && source_row_count > row_count) {
    missed_count =
        square(singles) / (2 * doubles + singles * row_count / (source_row_count - row_count));
  }
  return {row_count / at_least[0], std::max(source_row_count / (at_least[0] + missed_count), 1.0)};
}

}  // namespace filterl2
