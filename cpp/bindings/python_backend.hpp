// A backend written in Python. It is called with the GIL held, and its results are validated.
#pragma once

#include "records.hpp"

namespace filterl2::bindings {

class PythonBackend final : public Backend {
 public:
  explicit PythonBackend(py::object backend)
      : backend_(std::move(backend)), info_(call<BackendInfo>("get_info")) {
    require(info_.row_count > 0 && info_.column_count > 0,
            "a backend must have at least one row and column");
  }

  [[nodiscard]] BackendInfo get_info() const override { return info_; }

  std::unique_ptr<Backend> fill_missing(const Vector& fill) override {
    auto filled = std::make_unique<PythonBackend>(backend_.attr("fill_missing")(to_python(fill)));
    filled->info_.supports_gram = false;
    require(filled->info_.is_filled && filled->info_.row_count == info_.row_count &&
                filled->info_.column_count == info_.column_count,
            "fill_missing must give a filled backend of the same shape");
    return filled;
  }

  Moments compute_moments(const Rules& rules, const MomentRequest& request) override {
    auto moments = call<Moments>("compute_moments", convert_rules(rules), request);
    const auto [nonfinite, finite, surviving, kept] = moments.totals;
    require(std::isfinite(nonfinite + finite + surviving + kept) && kept >= 0,
            "the weight totals must be finite and not negative");
    check_size("sum", moments.sum.size(), info_.column_count);
    check_size("present_weights", moments.present_weights.size(),
               info_.is_filled ? info_.column_count : 0);
    check_shape("product", moments.product, info_.column_count,
                request.needs_scatter ? info_.column_count : request.vectors.cols());
    return moments;
  }

  Histograms compute_score_histograms(const Rules& rules, const RowScores& scores,
                                      const HistogramRequest& request) override {
    auto histograms =
        call<Histograms>("compute_score_histograms", convert_rules(rules), scores, request);
    check_shape("weights", histograms.weights, HistogramRequest::kMaxBin + 1,
                2 * scores.get_count());
    check_shape("counts", histograms.counts, HistogramRequest::kMaxBin + 1, 2 * scores.get_count());
    return histograms;
  }

  double compute_max_score(const Rules& rules, const AffineTransform& transform,
                           const Vector& direction, double center) override {
    return call<double>("compute_max_score", convert_rules(rules), transform, direction, center);
  }

  double compute_max_abs(const Rules& rules, const Vector& origin) override {
    return call<double>("compute_max_abs", convert_rules(rules), origin);
  }

  Draw draw_subsample(const Rules& rules, const Vector& levels) override {
    const auto fields = call<py::dict>("draw_subsample", convert_rules(rules), levels);
    Draw draw{std::make_unique<PythonBackend>(fields["backend"]),
              fields["multiplicities"].cast<Vector>(), fields["total_weight"].cast<double>(),
              fields["positive_row_count"].cast<double>()};
    check_size("a row of the subsample", draw.backend->get_info().column_count, info_.column_count);
    require(draw.backend->get_info().is_filled == info_.is_filled,
            "a subsample must be filled if its source is");
    check_size("multiplicities", draw.multiplicities.size(), draw.backend->get_info().row_count);
    return draw;
  }

  Vector get_sample_weights() override {
    auto weights = call<Vector>("get_sample_weights");
    check_size("sample_weights", weights.size(), info_.row_count);
    check_unit_interval("sample_weights", weights);
    return weights;
  }

  RowValues evaluate_rows(const Rules& rules, const RowScores& scores) override {
    auto values = call<RowValues>("evaluate_rows", convert_rules(rules), scores);
    check_size("sample_weights", values.sample_weights.size(), info_.row_count);
    check_size("kept", values.kept.size(), info_.row_count);
    check_unit_interval("kept", values.kept);
    check_shape("scores", values.scores, info_.row_count, scores.get_count());
    return values;
  }

  ColumnStatistics describe_columns(const ColumnRequest& request) override {
    auto statistics = call<ColumnStatistics>("describe_columns", request);
    for (const Vector* values :
         {&statistics.medians, &statistics.factors, &statistics.steps, &statistics.tail_scales}) {
      check_size("a column statistic", values->size(),
                 request.needs_columns ? info_.column_count : 0);
    }
    for (const Vector* values : {&statistics.clipped_means, &statistics.missing_scales}) {
      check_size("a statistic of filled columns", values->size(),
                 request.needs_columns && info_.is_filled ? info_.column_count : 0);
    }
    check_shape("norms", statistics.norms, info_.row_count, 2);
    check_size("fingerprints", statistics.fingerprints.size(), info_.row_count);
    return statistics;
  }

  Matrix sum_present_cells(const Matrix& values) override {
    auto sums = call<Matrix>("sum_present_cells", values);
    check_shape("the result of sum_present_cells", sums, info_.row_count, values.cols());
    require((sums.array() >= 0).all(),
            "the result of sum_present_cells must not be negative or NaN");
    return sums;
  }

  Vector sum_present_weights(const Vector&) override {
    throw py::value_error("a filled Python backend does not support the Gram strategy");
  }

  Matrix compute_gram(Index origin, const Vector& scales) override {
    auto gram = call<Matrix>("compute_gram", origin, scales);
    check_shape("the Gram matrix", gram, info_.row_count, info_.row_count);
    return gram;
  }

  Vector compute_row_max_abs(Index origin) override {
    auto max_abs = call<Vector>("compute_row_max_abs", origin);
    check_size("the result of compute_row_max_abs", max_abs.size(), info_.row_count);
    return max_abs;
  }

  Matrix combine_rows(Index origin, const Matrix& coefficients) override {
    auto combinations = call<Matrix>("combine_rows", origin, coefficients);
    check_shape("the result of combine_rows", combinations, info_.column_count,
                coefficients.cols());
    return combinations;
  }

 private:
  template <class Result, class... Arguments>
  Result call(const char* name, const Arguments&... arguments) const {
    return from_python<Result>(backend_.attr(name)(to_python(arguments)...));
  }

  /// A rule of the previous call is the same dict again, so a cache may compare by identity.
  py::list convert_rules(const Rules& rules) {
    const auto shared_count = std::ranges::mismatch(rules, rules_).in1 - rules.begin();
    dicts_.resize(shared_count);
    for (Index i = shared_count; i < std::ssize(rules); ++i) dicts_.push_back(to_python(rules[i]));
    rules_ = rules;
    return py::cast(dicts_);
  }

  py::object backend_;
  BackendInfo info_;
  Rules rules_;
  std::vector<py::object> dicts_;
};

}  // namespace filterl2::bindings
