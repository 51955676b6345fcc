#include "kernels/row_scores.hpp"

#include <algorithm>
#include <cmath>

// Comparisons are written so that NaN takes the intended side, and so that the loops vectorize.
namespace filterl2 {

void center_projections(const RowScores& definition, const ConstVectorRef& weights,
                        Eigen::Ref<Matrix> scores) {
  auto projections = scores.rightCols(definition.directions.cols());
  if (definition.leverage_factors.size() == 0) {
    if (definition.centers.size() > 0) projections.rowwise() -= definition.centers.transpose();
    return;
  }
  const bool uses_weights = definition.transform.whitening.size() == 0;
  Vector residuals = scores.col(RowScores::kMeanDistance).cwiseAbs2();
  for (Index j = 0; j < projections.cols(); ++j) {
    const double center = definition.centers[j];
    const double mean = definition.mean_projections[j];
    const double leverage_factor = definition.leverage_factors[j];
    double* const values = projections.col(j).data();
    for (Index i = 0, count = residuals.size(); i < count; ++i) {
      const double leverage = (uses_weights ? weights[i] : 1) * leverage_factor * residuals[i];
      residuals[i] -= square(values[i] - mean);
      values[i] = (values[i] - center) * (1 - (leverage > 0 ? std::min(leverage, 1.0) : 0));
    }
  }
}

void apply_action(const Threshold& threshold, const ConstScoreBlock& scores,
                  Eigen::Ref<Vector> kept) {
  Vector factors = Vector::Ones(kept.size());
  for (Index s = 0; s < scores.cols(); ++s) {
    const double low = threshold.low[s];
    const double high = threshold.high[s];
    if (low == -kInfinity && high == kInfinity) continue;
    const double* const values = scores.col(s).data();
    const double factor = threshold.factor;
    for (Index i = 0, count = kept.size(); i < count; ++i) {
      factors[i] = (low <= values[i]) & (values[i] <= high) ? factors[i] : factor;
    }
  }
  kept.array() *= factors.array();
}

void apply_action(const Downweight& downweight, const ConstScoreBlock& scores,
                  Eigen::Ref<Vector> kept) {
  const Index rank = downweight.forms.rows();
  const double* const projections = scores.col(RowScores::kFirstProjection).data();
  Eigen::ArrayXd taus(kept.size());
  for (Index first = 0; first < downweight.forms.cols(); first += rank) {
    if (rank == 1) {
      taus = (Eigen::ArrayXd::Map(projections, kept.size()) * downweight.forms(0, first) -
              downweight.offsets[first])
                 .square();
    } else {
      taus = ((scores.rightCols(rank) * downweight.forms.middleCols(first, rank)).rowwise() -
              downweight.offsets.segment(first, rank).transpose())
                 .rowwise()
                 .squaredNorm();
    }
    for (Index i = 0, count = kept.size(); i < count; ++i) kept[i] *= taus[i] < 1 ? 1 - taus[i] : 0;
  }
}

void raise_margins(const Threshold& threshold, const ConstScoreBlock& scores,
                   Eigen::Ref<Vector> margins) {
  for (Index s = 0; s < scores.cols(); ++s) {
    if (threshold.low[s] == -kInfinity && threshold.high[s] == kInfinity) continue;
    const double center = threshold.center[s];
    const double upper_factor = 1 / std::max(threshold.high[s] - center, kTiny);
    const double lower_factor = 1 / std::min(threshold.low[s] - center, -kTiny);
    for (Index i = 0; i < margins.size(); ++i) {
      const double offset = scores(i, s) - center;
      const double margin = offset * (offset < 0 ? lower_factor : upper_factor);
      margins[i] = margin < kInfinity ? std::max(margins[i], margin) : kInfinity;
    }
  }
}

Histograms make_histograms(Index score_count, Index max_bin) {
  const auto zeros = Matrix::Zero(max_bin + 1, 2 * score_count);
  return {zeros, zeros};
}

void add_to_histograms(const HistogramRequest& request, const ConstScoreBlock& scores,
                       const ConstVectorRef& sample_weights, const ConstVectorRef& kept,
                       Histograms& histograms) {
  constexpr double kMaxRatio = 1e6;  // in the last bin, and in the range of float
  const Index row_count = scores.rows();
  const Vector weights = sample_weights.cwiseProduct(kept);
  const Vector counts = (sample_weights * request.count_factor).cwiseMin(1).cwiseProduct(kept);
  Eigen::ArrayXi rows(row_count + 1);
  Eigen::ArrayXf bins(row_count);
  for (Index s = 0; s < scores.cols(); ++s) {
    const double center = request.centers[s];
    const double radius = request.radii[s];
    const double offset = request.offsets[s];
    if (radius == kInfinity) continue;
    // Most rows are inside the radius, so select the others first, without a branch.
    const double* const values = scores.col(s).data();
    Index count = 0;
    for (int i = 0; i < row_count; ++i) {
      rows[count] = i;
      count += std::abs(values[i] - center) < radius ? 0 : 1;
    }
    const double inverse_base = 1 / (radius + offset);
    for (Index k = 0; k < count; ++k) {
      const double ratio = (std::abs(values[rows[k]] - center) + offset) * inverse_base;
      bins[k] = static_cast<float>(ratio < kMaxRatio ? ratio : kMaxRatio);
    }
    bins.head(count) = bins.head(count).log() * static_cast<float>(1 / HistogramRequest::kBinWidth);
    for (Index k = 0; k < count; ++k) {
      const Index bin =
          std::clamp<Index>(1 + static_cast<Index>(bins[k]), 1, HistogramRequest::kMaxBin);
      if (bin >= histograms.counts.rows()) {
        const auto zeros =
            Matrix::Zero(std::min(2 * bin, HistogramRequest::kMaxBin) + 1, 2 * scores.cols());
        histograms.weights.conservativeResizeLike(zeros);
        histograms.counts.conservativeResizeLike(zeros);
      }
      const Index column = s + (values[rows[k]] < center ? scores.cols() : 0);
      histograms.weights(bin, column) += weights[rows[k]];
      histograms.counts(bin, column) += counts[rows[k]];
    }
  }
}

Matrix compute_log_forms(const Matrix& forms, const ConstScoreBlock& scores) {
  // Whole packets only: Eigen's scalar log rounds differently, and equal rows must stay tied.
  Matrix values = Matrix::Zero(round_up(scores.rows(), 8), forms.cols());
  for (Index j = 0; j < forms.rows(); ++j) {
    values.topRows(scores.rows()).noalias() +=
        scores.col(RowScores::kMeanDistance + j).cwiseAbs2() * forms.row(j);
  }
  for (double& value : values.reshaped()) value = value < 1e300 ? std::max(value, 0.0) : 1e300;
  return Matrix((values.array() + 1e-12).log()).topRows(scores.rows());
}

Vector compute_outlier_scores(const OutlierScorer& scorer, const ConstScoreBlock& scores) {
  const Matrix values = compute_log_forms(scorer.forms, scores);
  Eigen::ArrayXd largest = Eigen::ArrayXd::Constant(scores.rows(), -kInfinity);
  for (Index form = 0; form < values.cols(); ++form) {
    largest = largest.max((values.col(form).array() - scorer.centers[form]) / scorer.scales[form]);
  }
  return 0.5 + largest / (2 + 2 * largest.abs());
}

}  // namespace filterl2
