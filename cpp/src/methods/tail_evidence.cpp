// Under the bound on inlier tails, adjacent windows of k bins hold rows at odds of at most
// 1 : exp(-tail_index * k * kBinWidth). The evidence is the log likelihood ratio of any excess.
#include <algorithm>
#include <cmath>

#include "methods/tail_scores.hpp"

namespace filterl2 {
namespace {

constexpr Index kMinSeparatedEdge = 3;
constexpr Index kEdgeCount = HistogramRequest::kMaxBin + 1;
using EdgeValues = Eigen::Array<double, kEdgeCount, 1>;

}  // namespace

Tail find_tail(const Histograms& histograms, double budget) {
  static const EdgeValues kOdds = (EdgeValues::LinSpaced(0, kEdgeCount - 1) *
                                   -kParameters.tail_index * HistogramRequest::kBinWidth)
                                      .exp();
  Tail best;
  double best_priority = 0;
  for (Index column = 0; column < histograms.counts.cols(); ++column) {
    Index end = histograms.counts.rows() - 1;  // the first edge with nothing beyond it
    while (end > 0 && histograms.counts(end, column) == 0) --end;
    EdgeValues weights;  // totals beyond each edge
    EdgeValues counts;
    weights[end] = counts[end] = 0;
    Index first_edge = end;
    for (Index edge = end - 1; edge >= 0; --edge) {
      weights[edge] = weights[edge + 1] + histograms.weights(edge + 1, column);
      counts[edge] = counts[edge + 1] + histograms.counts(edge + 1, column);
      if (weights[edge] <= budget + kWeightTolerance) first_edge = edge;
    }
    // Widening the inner window over an empty bin only adds evidence, so such pairs are skipped.
    for (Index start = 0; start < end; ++start) {
      if (start > 0 && counts[start] == counts[start - 1]) continue;
      for (Index split = std::max(start + 2, first_edge); split < end; ++split) {
        if (counts[split] == counts[split + 1]) continue;
        const double inner = counts[start] - counts[split];
        const double outer =
            std::max(counts[split] - counts[std::min(2 * split - start, end)], 1.0);
        const double odds = kOdds[split - start];
        if (outer <= odds * inner) continue;
        const double expected_inner = (inner + outer) / (1 + odds);
        const double ratio = outer * std::log(outer / (odds * expected_inner)) +
                             (inner > 0 ? inner * std::log(inner / expected_inner) : 0);
        const double max_ratio = std::max(best.max_log_likelihood_ratio, ratio);
        const double evidence = ratio - kParameters.min_evidence;
        const double strength = std::min(evidence / (kParameters.full_evidence * outer), 1.0);
        if (const double priority = strength == 1 ? 1 + evidence : strength;
            priority > best_priority) {
          const Index edge = std::max((start + split) / 2, first_edge);
          best = {strength, column, edge, weights[edge],
                  edge >= kMinSeparatedEdge && counts[edge - 1] == counts[edge + 1]};
          best_priority = priority;
        }
        best.max_log_likelihood_ratio = max_ratio;
      }
    }
  }
  return best;
}

}  // namespace filterl2
