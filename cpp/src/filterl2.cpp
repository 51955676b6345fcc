#include "filterl2/filterl2.hpp"

#include <stdexcept>
#include <string>

#include "backends/dense_backend.hpp"
#include "methods/methods.hpp"
#include "spectral/solver_strategy.hpp"

namespace filterl2 {
namespace {

FitResult fit_embedding(Backend& source, const Options& options,
                        const ExecutionOptions& execution) {
  const GramEmbedding embedding(source, options.seed);
  const Index row_count = embedding.get_points().rows();
  DenseBackend points(
      {MatrixView::from_eigen(embedding.get_points()), embedding.get_sample_weights().data()},
      execution);
  if (source.get_info().is_filled && embedding.get_points().col(0).hasNaN())
    points.set_empty_rows(
        source.sum_present_cells(Vector::Ones(source.get_info().column_count)).array() == 0);
  FitResult result = run_method(points, &embedding, options);
  result.row_weights.resize(row_count);
  result.row_scores.resize(result.scorer ? row_count : 0);
  points.write_row_outputs(result.rules, result.scorer,
                           {result.row_weights.data(), result.row_scores.data()});
  // The rest is in the coordinates of the points.
  result.mean.resize(0);
  result.scorer.reset();
  if (!result.envelope) {
    result.rules.clear();
    return result;
  }
  result.envelope = embedding.lift_rule(*result.envelope);
  for (auto& rule : result.rules)
    rule = std::make_shared<const WeightRule>(embedding.lift_rule(*rule));
  return result;
}

FitResult fit_cells(Backend& backend, const Options& options, const ExecutionOptions& execution) {
  if (options.metric == Metric::kMahalanobis) {
    // Passes over the points can be cancelled, but are no progress through the source.
    ExecutionOptions inner{execution.thread_count};
    if (execution.poll) inner.poll = [&](Index) { execution.poll(0); };
    return run_method(backend, nullptr, options, [&](const Matrix& points, const Vector& weights) {
      const Problem problem{MatrixView::from_eigen(points),
                            weights.minCoeff() < 1 ? weights.data() : nullptr};
      return std::make_unique<DenseBackend>(problem, inner);
    });
  }
  if (should_use_gram(backend.get_info(), options.strategy))
    return fit_embedding(backend, options, execution);
  return run_method(backend, nullptr, options);
}

FitResult fit_with_gaps(Backend& backend, const Options& options,
                        const ExecutionOptions& execution) {
  return fit_missing_cells(backend, options, [&](Backend& filled, const Options& filled_options) {
    FitResult result = fit_cells(filled, filled_options, execution);
    if (result.mean.size() > 0) return result;
    Vector weights = result.row_weights.cwiseProduct(filled.get_sample_weights());
    // An empty row reads as the fill values, and so it cancels when they are subtracted.
    weights /= weights.sum();
    Index origin = 0;
    weights.maxCoeff(&origin);
    result.mean = filled.combine_rows(origin, weights);
    result.present_fractions = filled.sum_present_weights(weights);
    return result;
  });
}

void check_column_count(const BackendInfo& info, const Options& options) {
  if (options.metric != Metric::kMahalanobis || info.column_count <= kMaxWhitenedColumnCount)
    return;
  throw std::invalid_argument("metric='mahalanobis' takes at most " +
                              std::to_string(kMaxWhitenedColumnCount) + " columns, but X has " +
                              std::to_string(info.column_count) +
                              "; use metric='euclidean', or reduce the dimension first");
}

bool may_have_zero_weights(Backend& backend) {
  const BackendInfo info = backend.get_info();
  return info.is_weighted &&
         (info.has_pass_latency || backend.get_sample_weights().minCoeff() == 0);
}

/// In the adversarial setting a row with NaN is hostile, not incomplete.
bool allows_gaps(const Options& options) {
  return !options.forbid_nonfinite && !options.attacker_fraction;
}

}  // namespace

FitResult fit(Backend& backend, const Options& options, const ExecutionOptions& execution) {
  check_column_count(backend.get_info(), options);
  if (!allows_gaps(options)) return fit_cells(backend, options, execution);
  try {
    Options complete_options = options;
    complete_options.forbid_nonfinite = true;
    FitResult result = fit_cells(backend, complete_options, execution);
    // Gaps in rows of weight 0 do not affect the fit, but must not make those rows outliers.
    if (options.output_level == OutputLevel::kScores && may_have_zero_weights(backend))
      result.fill = Precision(backend.get_info().is_float32).round(result.mean);
    if (result.row_scores.allFinite()) return result;
  } catch (const NonFiniteError&) {  // NOLINT(bugprone-empty-catch): handled below
  }
  return fit_with_gaps(backend, options, execution);
}

Embedding embed_rows(Backend& backend, std::uint64_t seed) {
  const GramEmbedding embedding(backend, seed);
  return {embedding.get_points(), embedding.get_unit()};
}

template <class Out>
FitResult fit(const Problem& problem, const Options& options, const ExecutionOptions& execution,
              Out* mean, RowOutputs outputs) {
  // Reading a short row costs no more than reading its cached norm.
  constexpr Index kMinNormCacheColumnCount = 4;
  DenseBackend backend(
      problem, execution,
      options.threshold && problem.view.get_column_count() >= kMinNormCacheColumnCount);
  if (options.output_level >= OutputLevel::kWeights) backend.share_weight_output(outputs.weights);
  check_column_count(backend.get_info(), options);
  // Attempting complete data first would waste a pass.
  FitResult result = allows_gaps(options) && problem.view.starts_with_nan()
                         ? fit_with_gaps(backend, options, execution)
                         : fit(backend, options, execution);
  const Vector kept = std::move(result.row_weights);
  const std::shared_ptr<Backend> filled = std::move(result.filled_backend);
  if (kept.size() > 0) {
    if (options.output_level >= OutputLevel::kWeights) std::ranges::copy(kept, outputs.weights);
    std::ranges::copy(result.row_scores, outputs.scores);
  } else if (options.output_level >= OutputLevel::kWeights) {
    const auto write_outputs = [&](Backend& source) {
      static_cast<DenseBackend&>(source).write_row_outputs(result.rules, result.scorer, outputs);
    };
    write_outputs(filled ? *filled : backend);
    const Index row_count = problem.view.get_row_count();
    if (!filled && result.fill.size() > 0 && !Vector::Map(outputs.scores, row_count).allFinite())
      write_outputs(*backend.fill_missing(result.fill));
  }
  if (result.mean.size() > 0) {
    Eigen::VectorX<Out>::Map(mean, result.mean.size()) = result.mean.cast<Out>();
    return result;
  }
  backend.write_mean(kept.cwiseProduct(backend.get_sample_weights()), mean);
  return result;
}

template FitResult fit(const Problem&, const Options&, const ExecutionOptions&, float*, RowOutputs);
template FitResult fit(const Problem&, const Options&, const ExecutionOptions&, double*,
                       RowOutputs);

}  // namespace filterl2
