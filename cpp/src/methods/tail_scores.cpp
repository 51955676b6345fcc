#include "methods/tail_scores.hpp"

#include <algorithm>
#include <cmath>

namespace filterl2 {
namespace {

constexpr Index kInitialMaxBin = 16;

Histograms normalize_histograms(Histograms histograms, double total_weight, double copy_count) {
  histograms.weights *= 1 / total_weight;
  if (copy_count != 1) histograms.counts /= copy_count;
  // A norm has no lower tail.
  histograms.counts.middleCols(histograms.counts.cols() / 2, RowScores::kFirstProjection).setZero();
  return histograms;
}

}  // namespace

TailScores::TailScores(FilterContext& context, ColumnProfile profile, Rules rules, double eps)
    : context_(context),
      profile_(std::move(profile)),
      rules_(std::move(rules)),
      eps_(context.get_sample().widen_eps(eps)),
      definition_(profile_.get_norms()) {}

void TailScores::summarize_norms() {
  values_.scores.leftCols(2) = profile_.get_statistics().norms;
  if (norms_.medians.size() > 0) return;
  Quantiles<double> quantiles(values_.weights);
  norms_ = summarize_scores(quantiles, values_.scores.leftCols(2), eps_);
}

void TailScores::set_max_scale(std::optional<double> max_scale) {
  if (values_.kept.size() == 0) values_ = context_.get_sample().evaluate_weights(rules_);
  values_.scores.setZero(values_.kept.size(), RowScores::kFirstProjection);
  summarize_norms();
  // The top variance is at least the trace over the number of distinct rows.
  const double count =
      context_.get_sample().get_source_row_count() / context_.get_copy_counts().source;
  calibrate({}, max_scale.value_or(norms_.medians[0] / std::sqrt(count)), false);
}

void TailScores::set_spectrum(const Estimate& estimate, bool uses_column_floors) {
  const Index rank = std::min(kRank, estimate.spectrum.values.size());
  RowScores raw{definition_.transform,
                {},
                estimate.spectrum.vectors.leftCols(rank),
                {},
                estimate.get_mean(definition_.transform)};
  values_ = context_.get_sample().evaluate_rows(rules_, raw);
  summarize_norms();
  const auto projections = values_.scores.rightCols(rank);

  // Projections are centered near 0, so float32 resolves them in units of a typical norm.
  Quantiles<float> quantiles(values_.weights);
  const double unit = Precision(false).compute_scale(1 / (norms_.medians[0] + norms_.scales[0]));
  definition_.centers = summarize_scores(quantiles, projections, {}, unit).medians;
  definition_.mean_projections = raw.directions.transpose() * raw.mean;
  definition_.leverage_factors =
      context_.compute_leverage_factors(estimate, rank, raw.transform.scale);
  definition_.directions = std::move(raw.directions);
  definition_.mean = std::move(raw.mean);
  center_projections(definition_, values_.row_weights, values_.scores);
  ScoreSummary summary = summarize_scores(quantiles, projections, eps_, unit);
  // Rows that lack a direction's cells sit at its center, and say nothing about its scale.
  const Matrix coverages =
      uses_column_floors ? context_.compute_coverages(context_.get_sample(), definition_.directions)
                         : Matrix();
  for (Index j = 0; j < coverages.cols(); ++j) {
    const Vector weights = values_.weights.cwiseProduct(coverages.col(j));
    if (weights.sum() >= kFullCoverage * values_.weights.sum()) continue;
    Quantiles<float> covered(weights);
    summary.scales[j] = std::max(
        summary.scales[j], summarize_scores(covered, projections.col(j), eps_, unit).scales[0]);
  }
  calibrate(summary, summary.scales.maxCoeff(), uses_column_floors);
}

// Floors: a distance that is small against other directions or a column's step is no gap.
void TailScores::calibrate(const ScoreSummary& projections, double max_scale,
                           bool uses_column_floors) {
  constexpr const Parameters& p = kParameters;
  const ColumnStatistics& statistics = profile_.get_statistics();
  const Index rank = projections.medians.size();
  Vector medians(definition_.get_count());
  Vector scales(medians.size());
  medians << norms_.medians, 0, projections.medians;
  scales << norms_.scales, 0, projections.scales;
  const double median_norm = medians[RowScores::kNorm];

  Vector floors(scales.size());
  // In wide data the leave-one-out projections are near 0, but not a typical row's own variance.
  const double own_scale = median_norm * std::sqrt(context_.get_max_row_fraction() / 2);
  if (rank > 0) max_scale = std::max(max_scale, own_scale);
  if (context_.is_adversarial()) {
    scales[RowScores::kNorm] =
        std::max(scales[RowScores::kNorm], kAdversarialParameters.min_norm_scale * median_norm);
  }
  floors.head(RowScores::kFirstProjection)
      << std::hypot(median_norm, p.core_radius * std::max(max_scale, statistics.max_tail_scale)) -
             median_norm,
      p.scaled_norm_floor * std::max(medians[RowScores::kScaledNorm], 1.0), kInfinity;
  Vector tail_scales = Vector::Unit(scales.size(), RowScores::kNorm) * statistics.max_tail_scale;
  if (rank > 0) {
    double min_scale = p.min_scale_ratio * max_scale;
    if (rank > 1) {
      const Spectrum spectrum =
          compute_deviations(values_.scores.rightCols(rank), values_.weights, false);
      min_scale = std::max(min_scale, p.core_radius * spectrum.values[1]);
    }
    const Matrix column_floors =
        profile_.compute_floors(definition_.directions, uses_column_floors ? min_scale : kInfinity);
    floors.tail(rank) = column_floors.col(0).cwiseMax(min_scale);
    tail_scales.tail(rank) = column_floors.col(1);
  } else {
    floors[RowScores::kScaledNorm] = kInfinity;
  }
  scales = scales.cwiseMax(floors).array() + kTiny;
  request_ = {medians, p.tail_offset * scales.cwiseMax(tail_scales), p.core_radius * scales,
              context_.get_sample().get_row_count()};
  // A score whose scales overflow is not tested.
  request_.radii =
      (request_.radii + request_.offsets).array().isFinite().select(request_.radii, kInfinity);
}

Histograms TailScores::compute_sample_histograms() const {
  Histograms histograms = make_histograms(definition_.get_count(), kInitialMaxBin);
  add_to_histograms(request_, values_.scores, context_.get_sample().get_weights(), values_.kept,
                    histograms);
  return normalize_histograms(std::move(histograms), 1, context_.get_copy_counts().sample);
}

Histograms TailScores::compute_source_histograms(const Estimate& estimate) const {
  HistogramRequest request = request_;
  request.count_factor = context_.get_sample().get_count_factor();
  return normalize_histograms(
      context_.get_backend().compute_score_histograms(rules_, definition_, request),
      context_.get_base_weight(estimate), context_.get_copy_counts().source);
}

bool TailScores::has_unsampled_tail(const Estimate& estimate) const {
  // A tail needs a gap of 3 bins, beyond a maximum that grows slowly with the row count.
  const Subsample& sample = context_.get_sample();
  const double bin_count = 3 + std::log(sample.get_source_row_count() / sample.get_row_count()) / 2;
  const double max_ratio = std::exp(bin_count * HistogramRequest::kBinWidth);
  return !std::ranges::all_of(std::array{RowScores::kNorm, RowScores::kScaledNorm}, [&](Index s) {
    const double sample_max =
        (values_.weights.array() > 0).select(values_.scores.col(s), 0).maxCoeff();
    const double shift = request_.offsets[s] - request_.centers[s];
    return estimate.max_norms[s] + shift <= max_ratio * (sample_max + shift);
  });
}

Rules::value_type TailScores::make_rule(const Tail& tail) const {
  const Index s = tail.column % definition_.get_count();
  const double growth = std::exp(static_cast<double>(tail.edge) * HistogramRequest::kBinWidth);
  const double distance = (request_.radii[s] + request_.offsets[s]) * growth - request_.offsets[s];

  // Keep only what score s needs, since every row is evaluated under the rule.
  RowScores scores{definition_.transform};
  scores.precomputed_norms = definition_.precomputed_norms;
  if (s <= RowScores::kScaledNorm) scores.missing_scales = definition_.missing_scales;
  if (s == RowScores::kScaledNorm) scores.column_factors = definition_.column_factors;
  if (const Index rank = s + 1 - RowScores::kFirstProjection; rank > 0) {
    scores.directions = definition_.directions.leftCols(rank);
    scores.centers = definition_.centers.head(rank);
    scores.mean = definition_.mean;
    scores.mean_projections = definition_.mean_projections.head(rank);
    scores.leverage_factors = definition_.leverage_factors.head(rank);
  }
  Threshold threshold(scores.get_count());
  threshold.factor = 1 - tail.strength;
  threshold.center[s] = request_.centers[s];
  if (tail.column == s) {
    threshold.high[s] = threshold.center[s] + distance;
  } else {
    threshold.low[s] = threshold.center[s] - distance;
  }
  return std::make_shared<const WeightRule>(std::move(scores), std::move(threshold));
}

}  // namespace filterl2
