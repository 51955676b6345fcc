#include <optional>

#include "methods/methods.hpp"
#include "methods/tail_scores.hpp"

namespace filterl2 {
namespace {

// Below this log likelihood ratio, neither converged eigenvectors nor the rows outside the
// subsample are expected to reach min_evidence.
constexpr double kMaxScreenedRatio = 1.2;

/// The subsample's tail if it has full strength and its threshold lies in a gap.
Tail screen_tails(const TailScores& scores, const Subsample& sample, double budget) {
  Tail tail = find_tail(scores.compute_sample_histograms(), budget + sample.get_slack());
  const bool is_in_budget = tail.weight <= budget - sample.get_slack() + kWeightTolerance;
  if (tail.strength < 1 || !tail.is_separated || !is_in_budget) tail.strength = 0;
  return tail;
}

/// Appends a rule for rows whose norm is distant even against the spectrum of the other rows.
Tail remove_distant_rows(FilterContext& context, TailScores& scores, Rules& rules, double budget) {
  scores.set_max_scale(std::nullopt);
  const Tail tail = screen_tails(scores, context.get_sample(), budget);
  if (tail.strength == 0) return {};
  rules.push_back(scores.make_rule(tail));
  const Estimate rest = context.estimate(rules, {kRank}, &scores.get_profile());
  scores.set_max_scale(rest.get_top_sigma() * rest.unit *
                       scores.get_profile().get_norms().transform.scale);
  const Tail confirmed = screen_tails(scores, context.get_sample(), budget);
  if (confirmed.strength == 1 && std::abs(confirmed.weight - tail.weight) < kWeightTolerance)
    return tail;
  rules.pop_back();
  return {};
}

/// Screens with rough eigenvectors and the subsample, and refines both only where that is unclear.
/// Returns no value if it has enlarged the subsample, which invalidates `scores`.
std::optional<Tail> test_all_scores(FilterContext& context, TailScores& scores, const Rules& rules,
                                    double budget) {
  const Subsample& sample = context.get_sample();
  Estimate estimate = context.estimate(rules, {kRank}, &scores.get_profile());
  budget -= context.get_removed(estimate);
  // Column floors only weaken evidence, and on an embedding they cost passes.
  const bool has_floors = !context.is_embedded();
  scores.set_spectrum(estimate, has_floors);
  if (!sample.is_complete() || !estimate.spectrum.is_converged) {
    const Tail tail = screen_tails(scores, sample, budget);
    if (tail.strength == 1 && has_floors) return tail;
    if (tail.max_log_likelihood_ratio >= kMaxScreenedRatio) {
      if (context.enlarge_sample()) return std::nullopt;
      estimate = context.estimate(rules, context.get_converged_options(), &scores.get_profile());
      scores.set_spectrum(estimate, has_floors);
    } else if (sample.is_complete() || !scores.has_unsampled_tail(estimate)) {
      return Tail{};
    }
  }
  if (!sample.is_complete()) return find_tail(scores.compute_source_histograms(estimate), budget);
  const Tail tail = find_tail(scores.compute_sample_histograms(), budget);
  if (has_floors || tail.strength == 0) return tail;
  scores.set_spectrum(estimate, true);
  return find_tail(scores.compute_sample_histograms(), budget);
}

}  // namespace

Rules remove_tails(FilterContext& context, double eps, double budget) {
  Rules rules = context.get_base_rules();
  ColumnProfile profile = context.get_profile();
  for (double removed = 0;;) {
    TailScores scores(context, profile, rules, eps - removed);
    std::optional<Tail> tail = remove_distant_rows(context, scores, rules, budget - removed);
    if (tail->strength == 0) {
      tail = test_all_scores(context, scores, rules, budget);
      if (!tail) return remove_tails(context, eps, budget);
      // Without a gap, a tail of clients is as often rare data, and is left to the filter path.
      if (context.is_adversarial() && (tail->strength < 1 || !tail->is_separated)) return rules;
      if (tail->strength > 0) rules.push_back(scores.make_rule(*tail));
    }
    // `removed` passes 1 only if rounding leaves a tail inside its own threshold.
    if (removed += tail->weight; tail->strength < 1 || removed > 1) return rules;

    // Quantiles tolerate a change of default_eps, so the last profile may end the test.
    if (tail->weight <= kParameters.default_eps + kWeightTolerance) {
      TailScores stale_scores(context, profile, rules, eps - removed);
      tail = test_all_scores(context, stale_scores, rules, budget);
      if (!tail) return remove_tails(context, eps, budget);
      if (tail->strength == 0) return rules;
    }
    profile = context.profile_columns(context.get_sample().evaluate_weights(rules).weights,
                                      eps - removed);
  }
}

}  // namespace filterl2
