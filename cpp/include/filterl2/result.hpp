#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "filterl2/backend.hpp"

namespace filterl2 {

/// One measurement of the kept rows. Standard deviations stay in range where variances overflow.
struct Round {
  Index rule_count;
  double removed;
  double top_sigma;
};

struct FitResult {
  /// Over the present cells. Empty with kGram, unless `fill` is not.
  Vector mean;
  /// Empty unless the data has NaN or inf. The rules then apply to `fill_missing(fill)`.
  Vector fill;
  std::shared_ptr<Backend> filled_backend;  // if the fit ran on one; it may have cached the weights
  Vector present_fractions;         // with `fill`: each column's fraction of the kept weight
  double min_present_fraction = 1;  // of those that are not 0
  double removed = 0;
  double top_sigma = 0;
  double sigma_upper_bound = 0;
  std::vector<Round> history;  // the last entry describes the result
  /// If positive, the data contradicts eps: this fraction of the weight is distant.
  double distant_fraction = 0;

  /// They define the row weights. With kGram they are empty below OutputLevel::kModel.
  Rules rules;
  std::optional<WeightRule> envelope;  // a threshold that the kept rows are well inside
  std::optional<OutlierScorer> scorer;

  // With Metric::kMahalanobis at OutputLevel::kModel, whose rules need no envelope.
  Matrix covariance;                         // of the kept rows, shrunk so that it has an inverse
  std::optional<AffineTransform> whitening;  // |y| is the Mahalanobis distance under it

  // With kGram only. The mean is that of the rows under row_weights times their sample weights.
  Vector row_weights;
  Vector row_scores;
};

}  // namespace filterl2
