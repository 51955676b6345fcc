// DenseBackend for Python, which runs it on Dask blocks and on new rows for a fitted estimator.
#include "backends/dense_backend.hpp"

#include <mutex>

#include "module.hpp"
#include "problem.hpp"

namespace filterl2::bindings {
namespace {

class BoundBackend {
 public:
  BoundBackend(const py::dict& problem, Index thread_count)
      : owner_(problem.attr("copy")()),
        backend_(std::make_unique<DenseBackend>(to_problem(problem),
                                                to_execution_options(thread_count, py::none()))) {}
  /// `owner` keeps the arrays of `backend` alive.
  BoundBackend(py::object owner, std::unique_ptr<Backend> backend)
      : owner_(std::move(owner)), backend_(static_cast<DenseBackend*>(backend.release())) {}

  /// Calls a method without the GIL. The lock protects the backend's caches.
  template <class Method, class... Arguments>
  auto call(Method method, const Arguments&... arguments) {
    const py::gil_scoped_release release;
    const std::scoped_lock lock(mutex_);
    return std::invoke(method, *backend_, arguments...);
  }

  [[nodiscard]] const py::object& get_owner() const { return owner_; }
  [[nodiscard]] BackendInfo get_info() const { return backend_->get_info(); }
  [[nodiscard]] Index get_row_count() const { return get_info().row_count; }
  [[nodiscard]] Index get_column_count() const { return get_info().column_count; }

  /// A dict of the previous call is the same rule again, so that the weight cache applies.
  Rules convert_rules(const py::list& dicts) {
    std::vector<ConvertedRule> converted = exchange_converted_rules({});
    Rules rules;
    for (const py::handle dict : dicts) {
      if (rules.size() == converted.size() || !dict.is(converted[rules.size()].first)) {
        converted.resize(rules.size());
        converted.emplace_back(
            py::reinterpret_borrow<py::object>(dict),
            std::make_shared<const WeightRule>(to_rule(dict, get_column_count())));
      }
      rules.push_back(converted[rules.size()].second);
    }
    exchange_converted_rules(std::move(converted));
    return rules;
  }

  void check_origin(Index origin, Index min_origin = 0) const {
    require(origin >= min_origin && origin < get_row_count(), "origin is not a row index");
  }

 private:
  using ConvertedRule = std::pair<py::object, Rules::value_type>;

  std::vector<ConvertedRule> exchange_converted_rules(std::vector<ConvertedRule> converted) {
    const std::scoped_lock lock(rules_mutex_);
    return std::exchange(converted_rules_, std::move(converted));
  }

  py::object owner_;
  std::vector<ConvertedRule> converted_rules_;
  std::unique_ptr<DenseBackend> backend_;
  std::mutex mutex_;
  std::mutex rules_mutex_;  // never held while waiting for the GIL
};

void bind_row_operations(py::class_<BoundBackend>& bound) {
  bound.def("compute_moments", [](BoundBackend& self, const py::list& rules, py::handle fields) {
    const MomentRequest request = to_moment_request(fields, self.get_column_count());
    return to_python(self.call(&DenseBackend::compute_moments, self.convert_rules(rules), request));
  });
  bound.def("compute_score_histograms", [](BoundBackend& self, const py::list& rules,
                                           py::handle definition, py::handle fields) {
    const RowScores scores = to_row_scores(definition, self.get_column_count());
    const auto request = from_python<HistogramRequest>(fields);
    check_size("centers", request.centers.size(), scores.get_count());
    check_size("offsets", request.offsets.size(), scores.get_count());
    check_size("radii", request.radii.size(), scores.get_count());
    return to_python(self.call(&DenseBackend::compute_score_histograms, self.convert_rules(rules),
                               scores, request));
  });
  bound.def("compute_max_score", [](BoundBackend& self, const py::list& rules, py::handle transform,
                                    const Vector& direction, double center) {
    check_size("direction", direction.size(), self.get_column_count());
    return self.call(&DenseBackend::compute_max_score, self.convert_rules(rules),
                     to_transform(transform, self.get_column_count()), direction, center);
  });
  bound.def("compute_max_abs", [](BoundBackend& self, const py::list& rules, const Vector& origin) {
    check_size("origin", origin.size(), self.get_column_count());
    return self.call(&DenseBackend::compute_max_abs, self.convert_rules(rules), origin);
  });
  bound.def("draw_subsample", [](BoundBackend& self, const py::list& rules, const Vector& levels) {
    check_unit_interval("levels", levels);
    require(levels.size() > 0 && std::ranges::is_sorted(levels),
            "levels must be ascending and not empty");
    Draw draw = self.call(&DenseBackend::draw_subsample, self.convert_rules(rules), levels);
    return py::dict(py::arg("backend") =
                        std::make_unique<BoundBackend>(self.get_owner(), std::move(draw.backend)),
                    py::arg("multiplicities") = to_python(draw.multiplicities),
                    py::arg("total_weight") = draw.total_weight,
                    py::arg("positive_row_count") = draw.positive_row_count);
  });
  bound.def("evaluate_rows", [](BoundBackend& self, const py::list& rules, py::handle scores) {
    return to_python(self.call(&DenseBackend::evaluate_rows, self.convert_rules(rules),
                               to_row_scores(scores, self.get_column_count())));
  });
}

void bind_column_operations(py::class_<BoundBackend>& bound) {
  bound.def("describe_columns", [](BoundBackend& self, py::handle fields) {
    const auto request = from_python<ColumnRequest>(fields);
    check_size("weights", request.weights.size(), self.get_row_count());
    check_unit_interval("weights", request.weights);
    return to_python(self.call(&DenseBackend::describe_columns, request));
  });
  bound.def("sum_present_cells", [](BoundBackend& self, const Matrix& values) {
    require(self.get_info().is_filled, "sum_present_cells needs a filled backend");
    check_shape("values", values, self.get_column_count(), values.cols());
    return self.call(&DenseBackend::sum_present_cells, values);
  });
  bound.def("compute_gram", [](BoundBackend& self, Index origin, const Vector& scales) {
    self.check_origin(origin);
    check_size("scales", scales.size(), self.get_row_count());
    return self.call(&DenseBackend::compute_gram, origin, scales);
  });
  bound.def("compute_row_max_abs", [](BoundBackend& self, Index origin) {
    self.check_origin(origin, -1);
    return self.call(&DenseBackend::compute_row_max_abs, origin);
  });
  bound.def("combine_rows", [](BoundBackend& self, Index origin, const Matrix& coefficients) {
    self.check_origin(origin);
    check_shape("coefficients", coefficients, self.get_row_count(), coefficients.cols());
    return self.call(&DenseBackend::combine_rows, origin, coefficients);
  });
}

}  // namespace

void bind_dense_backend(py::module_& module) {
  py::class_<BoundBackend> bound(module, "DenseBackend", py::module_local());
  bound.def(py::init<const py::dict&, Index>(), py::arg("problem"), py::arg("thread_count") = 1);
  bound.def("get_info", [](const BoundBackend& self) { return to_python(self.get_info()); });
  bound.def("get_sample_weights",
            [](BoundBackend& self) { return self.call(&DenseBackend::get_sample_weights); });
  bound.def("fill_missing", [](BoundBackend& self, const Vector& fill) {
    check_size("fill", fill.size(), self.get_column_count());
    return std::make_unique<BoundBackend>(py::cast(&self),
                                          self.call(&DenseBackend::fill_missing, fill));
  });
  bind_row_operations(bound);
  bind_column_operations(bound);
  bound.def("compute_row_outputs",
            [](BoundBackend& self, const py::list& rules, py::handle fields) {
              std::optional<OutlierScorer> scorer;
              if (!fields.is_none()) scorer = to_scorer(fields, self.get_column_count());
              Vector weights(self.get_row_count());
              Vector scores(scorer ? self.get_row_count() : 0);
              self.call(&DenseBackend::write_row_outputs, self.convert_rules(rules), scorer,
                        RowOutputs{weights.data(), scores.data()});
              return py::dict(py::arg("row_weights") = std::move(weights),
                              py::arg("row_scores") = std::move(scores));
            });
  bound.def("compute_margins", [](BoundBackend& self, const py::list& rules) {
    return self.call(&DenseBackend::compute_margins, self.convert_rules(rules));
  });
}

}  // namespace filterl2::bindings
