#include "methods/methods.hpp"

namespace filterl2 {

FitResult run_method(Backend& backend, const GramEmbedding* embedding, const Options& options,
                     const BackendFactory& make_backend) {
  FilterContext context(backend, embedding, options);
  context.set_base_rules({}, 1);
  const bool is_whitened = options.metric == Metric::kMahalanobis;
  FitResult result =
      is_whitened ? run_mahalanobis_method(context, options, make_backend)
      : options.threshold
          ? FitResult{.rules = run_algorithm1(context, options.sigma.value(), *options.threshold,
                                              options.eps.value())}
          : run_default_method(context, options);

  const Rules& rules = result.rules;
  Estimate estimate = context.estimate(rules, {1});
  if (options.output_level >= OutputLevel::kModel && !context.get_base_rules().empty()) {
    context.set_base_rules({}, 1);
  }
  if (options.output_level == OutputLevel::kModel && !is_whitened)
    result.envelope = make_envelope(context, rules);
  if (options.output_level == OutputLevel::kScores && options.threshold) {
    result.scorer = make_distance_scorer(estimate);
  } else if (options.output_level == OutputLevel::kScores) {
    const Backend& source = embedding != nullptr ? embedding->get_source() : backend;
    if (!is_whitened)
      result.scorer = make_spectral_scorer(context, rules, source.get_info().column_count);
    estimate = context.estimate(rules, {1, Accuracy::kBounded});
  }

  const Vector half = 0.5 * estimate.mean / estimate.transform.scale;
  const double rounding = 1 + 64 * Precision(backend.get_info().is_float32).epsilon;
  result.mean = estimate.transform.origin + half + half;
  result.present_fractions = estimate.present_fractions;
  result.removed = estimate.get_removed();
  result.top_sigma = estimate.get_top_sigma();
  result.sigma_upper_bound = estimate.to_sigma(estimate.spectrum.upper_bound * rounding);
  result.history = context.get_estimator().get_history(rules);
  // The distance limit is a rule even where it removes nothing.
  if (is_whitened && result.removed == 0) result.history = {{0, 0, result.top_sigma}};
  return result;
}

}  // namespace filterl2
