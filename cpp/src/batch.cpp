// Schedules many problems: large ones use every thread in turn, and small ones share tasks.
#include <exception>
#include <numeric>

#include "filterl2/filterl2.hpp"
#include "util/parallel_reduce.hpp"

namespace filterl2 {
namespace {

constexpr Index kBatchTaskValueCount = Index{1} << 14;
constexpr Index kMinLargeValueCount = Index{1} << 21;
constexpr Index kCostPerValue = 16;  // in plain reads, for a small problem

/// A view of a copy in `storage`, if `view` is small and scattered: each pass would gather it
/// again.
template <class T>
MatrixView gather_rows(const MatrixView& view, RowMatrix<T>& storage) {
  const Index row_count = view.get_row_count();
  const Index column_count = view.get_column_count();
  if (row_count * column_count > kBatchTaskValueCount ||
      view.find_rows<T>(0, column_count).first != nullptr)
    return view;
  storage.resize(row_count, column_count);
  view.read_rows({0, row_count}, 0, column_count, storage.data(), column_count);
  return MatrixView::from_eigen(storage);
}

}  // namespace

template <class Out>
Vector fit_batch(const std::vector<Index>& row_counts, Index column_count,
                 const std::function<Problem(Index)>& get_problem, const Options& options,
                 const ExecutionOptions& execution, Out* means, RowOutputs outputs) {
  const Index problem_count = std::ssize(row_counts);
  Vector distant_fractions(problem_count);
  std::vector<Index> first_rows(row_counts.size());
  std::exclusive_scan(row_counts.begin(), row_counts.end(), first_rows.begin(), Index{0});
  const auto fit_problem = [&](Index index, const ExecutionOptions& problem_execution) {
    const auto get_part = [&](double* data) { return data ? data + first_rows[index] : nullptr; };
    Problem problem = get_problem(index);
    RowMatrix<float> floats;
    RowMatrix<double> doubles;
    problem.view = problem.view.is_float32() ? gather_rows(problem.view, floats)
                                             : gather_rows(problem.view, doubles);
    try {
      distant_fractions[index] =
          fit(problem, options, problem_execution, means + index * column_count,
              {get_part(outputs.weights), get_part(outputs.scores)})
              .distant_fraction;
    } catch (const FilterError&) {
      std::throw_with_nested(BatchError(index));
    } catch (const NonFiniteError&) {
      std::throw_with_nested(BatchError(index));
    }
  };
  const auto is_large = [&](Index index) {
    return row_counts[index] * column_count >= kMinLargeValueCount;
  };
  for (Index next = 0; next < problem_count;) {
    if (is_large(next)) {
      fit_problem(next++, execution);
      continue;
    }
    // The small problems up to the next large one, in tasks of about equal size.
    std::vector<Index> starts;
    Index value_count = 0;
    for (Index task_end = 0; next < problem_count && !is_large(next);
         value_count += row_counts[next++] * column_count) {
      if (value_count < task_end) continue;
      starts.push_back(next);
      task_end = value_count + kBatchTaskValueCount;
    }
    starts.push_back(next);
    // Failures are merged in task order, so the first is reported for any thread count.
    const auto run_task = [&](Index task) {
      try {
        for (Index index = starts[task]; index < starts[task + 1]; ++index) fit_problem(index, {});
      } catch (const BatchError&) {
        return std::current_exception();
      }
      return std::exception_ptr();
    };
    ParallelExecutor{execution}.reduce(
        std::ssize(starts) - 1, value_count * kCostPerValue, [&] { return run_task; },
        [](const std::exception_ptr& failure) {
          if (failure) std::rethrow_exception(failure);
        });
  }
  return distant_fractions;
}

template Vector fit_batch(const std::vector<Index>&, Index, const std::function<Problem(Index)>&,
                          const Options&, const ExecutionOptions&, float*, RowOutputs);
template Vector fit_batch(const std::vector<Index>&, Index, const std::function<Problem(Index)>&,
                          const Options&, const ExecutionOptions&, double*, RowOutputs);

}  // namespace filterl2
