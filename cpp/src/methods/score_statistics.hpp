// Weighted statistics of the columns of a subsample's scores. Rows of weight 0 may be NaN.
#pragma once

#include "kernels/matrix_products.hpp"
#include "kernels/quantiles.hpp"
#include "kernels/row_scores.hpp"
#include "linalg/dense_eigensolver.hpp"
#include "methods/parameters.hpp"

namespace filterl2 {

struct ScoreSummary {
  Vector medians;
  Vector scales;  // only if there is an eps
};

/// Sorts in T, in multiples of `unit`.
template <class T>
ScoreSummary summarize_scores(Quantiles<T>& quantiles, const ConstScoreBlock& scores,
                              std::optional<double> eps = {}, double unit = 1) {
  constexpr Index kLaneCount = Quantiles<T>::kLaneCount;
  ScoreSummary summary{Vector(scores.cols()), Vector(eps ? scores.cols() : 0)};
  for (Index first = 0; first < scores.cols(); first += kLaneCount) {
    const Index count = std::min(kLaneCount, scores.cols() - first);
    quantiles.sort_columns(scores.middleCols(first, count), 1 / unit);
    std::array<T, kLaneCount> medians{};
    for (Index lane = 0; lane < count; ++lane) {
      medians[lane] = quantiles.get_median(lane);
      summary.medians[first + lane] = unit * medians[lane];
    }
    if (eps) quantiles.fold(medians.data());
    for (Index lane = 0; eps && lane < count; ++lane) {
      summary.scales[first + lane] =
          unit * quantiles.estimate_scale(lane, *eps, kScaleOptions).scale;
    }
  }
  return summary;
}

/// Eigenpairs of the covariance, with standard deviations as the values.
inline Spectrum compute_deviations(const ConstScoreBlock& scores, const Vector& weights,
                                   bool needs_vectors) {
  const Index count = scores.rows();
  const Vector probabilities = weights / weights.sum();
  const Vector roots = probabilities.cwiseSqrt();
  RowMatrix<double> centered =
      RowMatrix<double>::Zero(scores.cols(), simd::pad_count<double>(count));
  for (Index j = 0; j < scores.cols(); ++j) {
    auto values = centered.row(j).head(count).transpose();
    for (Index i = 0; i < count; ++i) {
      const double value = scores(i, j);
      values[i] = roots[i] > 0 ? value : 0;
    }
    values = (values.array() - values.dot(probabilities)) * roots.array();
  }
  const double unit = std::max(centered.cwiseAbs().maxCoeff(), kTiny);
  centered *= 1 / unit;
  RowMatrix<double> covariance = RowMatrix<double>::Zero(scores.cols(), scores.cols());
  add_dots(as_panel(centered, count), as_panel(centered, count),
           as_panel(covariance, scores.cols()), Triangle::kUpper);
  Spectrum spectrum = solve_directly(covariance.transpose(), scores.cols(), needs_vectors);
  spectrum.values = unit * spectrum.values.cwiseSqrt();
  return spectrum;
}

}  // namespace filterl2
