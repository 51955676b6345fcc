#include <algorithm>
#include <cmath>

#include "kernels/quantiles.hpp"
#include "methods/methods.hpp"

namespace filterl2 {
namespace {

/// Rows at the column medians say nothing about scale, so they count for 1 - breakdown at most.
void cap_tied_weight(FilterContext& context) {
  const ColumnProfile& profile = context.get_profile();
  const auto is_tied = profile.get_statistics().norms.col(RowScores::kScaledNorm).array() == 0;
  // A gap adds to the profile's norms, but does not untie its row.
  const bool has_gaps = context.get_backend().get_info().is_filled;
  if (!has_gaps && is_tied.select(context.get_sample().get_weights(), 0).sum() < 0.5) return;
  // At the largest scale no norm underflows. An embedding's scaled norms cannot either.
  RowScores scores = profile.get_norms();
  const Precision precision(context.get_backend().get_info().is_float32);
  if (!context.is_embedded()) scores = {{scores.transform.origin, precision.compute_scale(kTiny)}};
  Threshold threshold(RowScores::kFirstProjection);
  threshold.low[context.is_embedded() ? RowScores::kScaledNorm : RowScores::kNorm] = kTiny;
  const auto make_rules = [&] { return Rules{std::make_shared<WeightRule>(scores, threshold)}; };
  if (has_gaps && context.get_sample().evaluate_weights(make_rules()).weights.sum() > 0.5) return;
  const WeightTotals totals =
      context.get_estimator().compute_moments(make_rules(), {profile.get_norms().transform}).totals;
  const double untied = totals.kept / totals.finite;
  const double breakdown = kParameters.breakdown;
  if (untied == 0 || untied >= breakdown) return;
  threshold.factor = (1 - breakdown) / breakdown * untied / (1 - untied);
  context.set_base_rules(make_rules(), untied / breakdown);
}

Rules drop_base_rules(const FilterContext& context, const Rules& rules) {
  return {rules.begin() + std::ssize(context.get_base_rules()), rules.end()};
}

/// Returns `rules` if they meet the threshold of Algorithm 1, and else runs it.
Rules enforce_sigma(FilterContext& context, const Rules& rules, double sigma, double eps) {
  const double threshold = compute_safe_threshold(eps);
  const double limit = sigma * std::sqrt(threshold);
  const Estimate estimate = context.estimate(rules, {1, Accuracy::kBounded, limit});
  if (estimate.get_top_sigma() <= limit && estimate.get_removed() <= 2 * eps + kWeightTolerance) {
    return rules;
  }
  return run_algorithm1(context, sigma, threshold, eps);
}

}  // namespace

FitResult run_default_method(FilterContext& context, const Options& options) {
  const double breakdown = kParameters.breakdown;
  const double eps = options.eps.value_or(kParameters.default_eps);
  const double budget = options.eps ? std::min(2 * eps, 0.5) : 0.5;
  if (!options.eps && !options.attacker_fraction) cap_tied_weight(context);

  Rules rules = remove_tails(context, eps, breakdown);
  const Estimate unrestricted = context.estimate(rules);
  const bool is_over_budget = context.get_removed(unrestricted) > budget + kWeightTolerance;
  if (is_over_budget) rules = remove_tails(context, eps, eps);
  if (options.attacker_fraction) {
    const double max_removed = std::min(2 * *options.attacker_fraction, budget);
    const auto get_rest = [&] {
      return max_removed - context.get_removed(context.estimate(rules));
    };
    if (context.is_embedded())
      rules =
          discount_near_duplicates(context, rules, context.get_colluder_fraction() * get_rest());
    rules = follow_filter_path(context, rules, get_rest());
  } else if (options.eps) {
    const double removed = context.get_removed(context.estimate(rules));
    const double path_budget =
        std::min(kParameters.path_budget * (eps - removed), budget - removed);
    rules = follow_filter_path(context, std::move(rules), path_budget);
  }

  if (options.sigma) {
    rules = enforce_sigma(context, drop_base_rules(context, rules), *options.sigma,
                          options.eps.value_or(breakdown));
  } else {
    if (!options.eps && options.attacker_fraction)
      rules = certify_variance(context, rules, breakdown, budget);
    rules = drop_base_rules(context, certify_variance(context, rules, eps, budget));
  }

  const bool is_contradicted =
      options.eps && is_over_budget &&
      context.estimate(rules).get_top_sigma() >
          std::sqrt(kParameters.certificate_factor) * unrestricted.get_top_sigma();
  return {.distant_fraction = is_contradicted ? context.get_removed(unrestricted) : 0,
          .rules = std::move(rules)};
}

}  // namespace filterl2
