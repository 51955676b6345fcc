#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "filterl2/types.hpp"

namespace filterl2 {

/// How eigenpairs are computed. kAuto selects by shape.
enum class SolverStrategy : std::uint8_t { kAuto, kCovariance, kMatrixFree, kGram };

enum class Metric : std::uint8_t { kEuclidean, kMahalanobis };

/// With Metric::kMahalanobis, which factors a d x d matrix in each round.
inline constexpr Index kMaxWhitenedColumnCount = 2048;

/// What to compute besides the mean. Every level but kMean includes the row weights.
enum class OutputLevel : std::uint8_t {
  kMean,
  kWeights,
  kModel,   // rules that classify new rows; for the default method only
  kScores,  // outlier scores, and an accurate top eigenvalue
};

struct Options {
  std::optional<double> eps;
  std::optional<double> sigma;
  /// Selects Algorithm 1, which needs eps and sigma, in place of the default method.
  std::optional<double> threshold;
  /// kMahalanobis excludes sigma, threshold and attacker_fraction.
  Metric metric = Metric::kEuclidean;
  bool forbid_nonfinite = false;  // otherwise NaN is a missing cell, and inf removes its row
  /// Selects the default method's adversarial setting, with this fraction of the weight hostile.
  /// It allows for no ties, steps or skew in the columns. Not for OutputLevel::kModel.
  std::optional<double> attacker_fraction;
  OutputLevel output_level = OutputLevel::kMean;
  SolverStrategy strategy = SolverStrategy::kAuto;
  std::uint64_t seed = 0;
  /// Set internally: the least size of a subsample. `seed` then depends on the data, or the size
  /// covers every row.
  std::optional<Index> sample_size;
};

struct ExecutionOptions {
  Index thread_count = 1;
  /// Called on the caller's thread after each of its tasks, with the number of values that all
  /// threads have read since the last call. It cancels the job by throwing.
  std::function<void(Index)> poll;
};

}  // namespace filterl2
