#include "methods/filter_context.hpp"

namespace filterl2 {

FilterContext::FilterContext(Backend& backend, const GramEmbedding* embedding,
                             const Options& options)
    : backend_(backend),
      embedding_(options.threshold ? nullptr : embedding),
      options_(options),
      sample_size_(options.threshold      ? kOriginSampleSize
                   : embedding != nullptr ? backend.get_info().row_count
                                          : options.sample_size.value_or(kInitialSampleSize)),
      estimator_(backend, options, embedding != nullptr ? embedding->get_unit() : 1) {
  if (options.metric == Metric::kMahalanobis) {
    sample_size_ =
        std::max(sample_size_, compute_whitening_sample_size(backend.get_info().column_count));
  }
  // Otherwise an attacker who knows the seed could corrupt exactly the sampled rows.
  if (!options.threshold && !options.sample_size && backend.get_info().row_count > sample_size_) {
    estimator_.compute_moments({}, {make_empty_scores(backend).transform});
  }
}

void FilterContext::ignore_columns(const Vector& norms, double min_scale) {
  isotropic_profile_.emplace(norms, backend_.get_info().column_count, min_scale);
}

void FilterContext::set_base_rules(Rules rules, double kept_fraction) {
  base_rules_ = std::move(rules);
  base_fraction_ = kept_fraction;
  Subsample& sample = sample_.emplace(draw_sample(sample_size_));
  copy_counts_ = {1, 1};
  const double eps = options_.eps.value_or(kParameters.default_eps);
  // Most data is finite, so the profile comes first and its norms show whether this is.
  if (embedding_ != nullptr) exclude_nonfinite_rows();
  profile_ = profile_columns(sample.get_weights(), eps);
  if (!get_profile().get_statistics().norms.allFinite() && exclude_nonfinite_rows()) {
    profile_ = profile_columns(sample.get_weights(), eps);
  }
  if (options_.threshold) return;
  if (sample.is_complete()) estimator_.add_entropy(get_profile().get_statistics().fingerprints);
  copy_counts_ = estimate_copy_counts(get_profile().get_statistics().fingerprints,
                                      sample.get_weights(), sample.get_source_row_count());
  // With few distinct rows, one of them is a larger fraction than the profile assumed.
  if (copy_counts_.sample > std::max(eps * sample.get_row_count(), 1.0)) {
    profile_ = profile_columns(sample.get_weights(), eps);
  }
}

bool FilterContext::enlarge_sample() {
  if (get_sample().is_complete() || sample_size_ >= kMaxSampleSize) return false;
  sample_size_ = kMaxSampleSize;
  set_base_rules(base_rules_, base_fraction_);
  return true;
}

/// Returns whether the subsample had such rows.
bool FilterContext::exclude_nonfinite_rows() {
  Subsample& sample = get_sample();
  const RowScores scores = make_empty_scores(backend_);
  const double row_count = sample.get_row_count();
  sample.evaluate_rows(base_rules_, scores);
  if (sample.get_row_count() > 0) return sample.get_row_count() != row_count;
  estimator_.compute_moments({}, {scores.transform});  // throws unless most rows are finite
  sample = draw_sample(sample_size_);
  exclude_nonfinite_rows();
  return true;
}

ColumnProfile FilterContext::profile_columns(const Vector& weights, double eps) const {
  if (isotropic_profile_) return *isotropic_profile_;
  const double one_row = copy_counts_.sample / static_cast<double>((weights.array() > 0).count());
  const bool needs_columns = embedding_ == nullptr || options_.output_level == OutputLevel::kModel;
  // The few untied values that a subsample has of a sparse column can be far under the others.
  const Subsample& sample = sample_.value();
  const double min_untied_fraction =
      sample.is_complete() ? 0 : kMinUntiedCount / sample.get_row_count();
  return {sample.get_backend(),
          embedding_,
          {weights, std::max(sample.widen_eps(eps), one_row), kScaleOptions, 1, needs_columns,
           min_untied_fraction},
          is_adversarial()};
}

Matrix FilterContext::compute_coverages(const Subsample& sample, const Matrix& directions) const {
  if (!has_gaps()) return {};
  Backend& source = embedding_ != nullptr ? embedding_->get_source() : sample.get_backend();
  return source.sum_present_cells(
      (embedding_ != nullptr ? embedding_->lift_vectors(directions) : directions).cwiseAbs2());
}

Vector FilterContext::compute_leverage_factors(const Estimate& estimate, Index rank,
                                               double scale) const {
  const auto variances = estimate.spectrum.values.head(rank).array();
  return copy_counts_.source / estimate.totals.kept * square(estimate.transform.scale / scale) /
         (variances + 1e-12 * variances[0] + kTiny);
}

Estimate FilterContext::estimate(const Rules& rules, const EigenOptions& options,
                                 const ColumnProfile* profile) {
  const RowScores& norms = (profile != nullptr ? *profile : get_profile()).get_norms();
  return estimator_.estimate(rules, get_sample().is_complete() ? RowScores{norms.transform} : norms,
                             options);
}

}  // namespace filterl2
