// The core without Python: both methods on tall and wide data, with four threads.
#include <cmath>
#include <cstdio>
#include <exception>
#include <random>

#include "filterl2/filterl2.hpp"

namespace {

/// Whether both methods recover the mean of Gaussian rows after a tenth of them are moved.
bool check_recovery(Eigen::Index row_count, Eigen::Index column_count) {
  std::mt19937 engine(row_count);
  std::normal_distribution<double> normal;
  Eigen::MatrixXd data =
      Eigen::MatrixXd::NullaryExpr(row_count, column_count, [&] { return normal(engine); });
  const Eigen::Index outlier_count = row_count / 10;
  const Eigen::VectorXd expected = data.bottomRows(row_count - outlier_count).colwise().mean();
  data.topRows(outlier_count).array() += 100;
  const double sigma =
      1.1 + 1.1 * std::sqrt(static_cast<double>(column_count) / static_cast<double>(row_count));

  const filterl2::Problem problem{filterl2::MatrixView::from_eigen(data)};
  const filterl2::Options default_method;
  const filterl2::Options algorithm1{.eps = 0.2, .sigma = sigma, .threshold = 20};
  bool is_recovered = true;
  for (const filterl2::Options& options : {default_method, algorithm1}) {
    Eigen::VectorXd mean(column_count);
    const filterl2::FitResult result =
        filterl2::fit(problem, options, {.thread_count = 4}, mean.data());
    const double error = (mean - expected).norm() / sigma;
    std::printf("%td x %td, %s: removed %.1f%%, error %.4f sigma\n", row_count, column_count,
                options.threshold ? "Algorithm 1" : "default", 100 * result.removed, error);
    is_recovered = is_recovered && error < 0.5;
  }
  return is_recovered;
}

}  // namespace

int main() {
  try {
    return check_recovery(100000, 12) && check_recovery(3000, 400) && check_recovery(40, 30000) ? 0
                                                                                                : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
