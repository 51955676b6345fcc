// The mean of a matrix's rows, when some of them are wrong or hostile.
#pragma once

#include <functional>
#include <vector>

#include "filterl2/backend.hpp"
#include "filterl2/errors.hpp"
#include "filterl2/matrix_view.hpp"
#include "filterl2/options.hpp"
#include "filterl2/result.hpp"

namespace filterl2 {

/// Runs the method that `options` selects, on data behind any backend.
FitResult fit(Backend& backend, const Options& options, const ExecutionOptions& execution = {});

/// n points in n dimensions, whose distances are `unit` times those between the rows.
struct Embedding {
  RowMatrix<double> points;  // NaN for a row that is not finite
  double unit;
};

/// Takes one pass, unless the rows have extreme or non-finite values.
Embedding embed_rows(Backend& backend, std::uint64_t seed);

/// Data in memory, with at least one row and column.
struct Problem {
  MatrixView view;
  const double* sample_weight = nullptr;  // null, or one in [0, 1] for each row
};

/// Where to write a value for each row, if `Options::output_level` includes it.
struct RowOutputs {
  double* weights = nullptr;
  double* scores = nullptr;
};

/// Writes a value for each column to `mean`, which is float or double.
template <class Out>
FitResult fit(const Problem& problem, const Options& options, const ExecutionOptions& execution,
              Out* mean, RowOutputs outputs = {});

/// Fits problems in parallel, into the rows of `means`, and returns each one's distant_fraction.
/// `outputs` hold the rows of all problems in order.
/// If several fail, the BatchError is that of the first.
template <class Out>
Vector fit_batch(const std::vector<Index>& row_counts, Index column_count,
                 const std::function<Problem(Index)>& get_problem, const Options& options,
                 const ExecutionOptions& execution, Out* means, RowOutputs outputs = {});

}  // namespace filterl2
