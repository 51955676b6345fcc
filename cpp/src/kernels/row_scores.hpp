// Functions of a block of scores, which has a row for each row and a column for each score. A
// backend applies them to each tile, and a method to its subsample.
#pragma once

#include "filterl2/backend.hpp"

namespace filterl2 {

using ConstScoreBlock = Eigen::Ref<const Matrix>;
using ConstVectorRef = Eigen::Ref<const Vector>;

/// Subtracts `definition.centers` from raw projections, and applies the leave-one-out factor.
void center_projections(const RowScores& definition, const ConstVectorRef& weights,
                        Eigen::Ref<Matrix> scores);

void apply_action(const Threshold& threshold, const ConstScoreBlock& scores,
                  Eigen::Ref<Vector> kept);
void apply_action(const Downweight& downweight, const ConstScoreBlock& scores,
                  Eigen::Ref<Vector> kept);

/// Raises each of `margins` to the row's greatest margin. NaN has an infinite one.
void raise_margins(const Threshold& threshold, const ConstScoreBlock& scores,
                   Eigen::Ref<Vector> margins);

/// `add_to_histograms` adds the bins that it needs beyond `max_bin`.
Histograms make_histograms(Index score_count, Index max_bin = HistogramRequest::kMaxBin);
void add_to_histograms(const HistogramRequest& request, const ConstScoreBlock& scores,
                       const ConstVectorRef& sample_weights, const ConstVectorRef& kept,
                       Histograms& histograms);

/// log q, with a column for each of `forms`. See OutlierScorer.
Matrix compute_log_forms(const Matrix& forms, const ConstScoreBlock& scores);
Vector compute_outlier_scores(const OutlierScorer& scorer, const ConstScoreBlock& scores);

}  // namespace filterl2
