// The default method in whitened coordinates. filterl2.reference.mahalanobis mirrors it.
#pragma once

#include "methods/methods.hpp"
#include "methods/scaled_sample.hpp"

namespace filterl2 {

/// Whitened coordinates, in those of a ScaledSample.
struct Coordinates {
  Vector center;
  Matrix whitening;
};

struct FilteredPoints {
  FitResult result;
  Vector kept;
};

/// What a round decides, in its own coordinates.
struct Decision {
  Coordinates coordinates;
  FilteredPoints filtered;
  double distance_limit;
  Vector leverages;  // the most that each row changes a variance, as a fraction of it
};

/// Unit directions, with the center and the scale along each of the densest majority of the rows.
struct Cores {
  Matrix directions;
  Vector centers;
  Vector scales;
};

/// Searches whitened `points` for directions with a small scale. `weights` are positive and sum to
/// 1.
Cores find_narrow_cores(const Matrix& points, const Vector& weights);

/// The distance that no inlier is expected to exceed. `distances` are those of rows left out of the
/// covariance, which has the effective `rank` and rests on `row_count` rows.
double estimate_distance_limit(const Vector& distances, const Vector& weights, double rank,
                               double row_count, double source_row_count);

/// Lifts the rules of `decision`. Where they remove over `budget` of the source, it drops the last
/// ones of the filter, and widens the distance limit.
FitResult lift_decision(FilterContext& context, const ScaledSample& sample, Decision decision,
                        double budget);
/// Sets the covariance of the rows that the result keeps, or the scorer that it defines.
void describe_kept_rows(FilterContext& context, const ScaledSample& sample, Gaussian model,
                        OutputLevel level, FitResult& result);

}  // namespace filterl2
