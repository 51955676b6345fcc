// Records cross the bindings as dicts with the field names of their structs, which Python can
// pickle for any instruction set. A field that a dict omits keeps its default.
#pragma once

#include <pybind11/eigen.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "filterl2/filterl2.hpp"
#include "validation.hpp"

namespace filterl2::bindings {

namespace py = pybind11;

/// An interned string for each lambda. Creating the keys would be a tenth of a small call.
template <class GetText>
py::handle get_field_name(GetText get_text) {
  static const py::handle kName = PyUnicode_InternFromString(get_text());
  return kName;
}

/// Calls `visit(name, field)` for each field of a record, which may be const.
template <class Record, class Visit>
auto visit_fields(Record& record, Visit visit) {
#define FIELD(name) visit(get_field_name([] { return #name; }), record.name)
#define RECORD(Type) (std::is_same_v<std::remove_const_t<Record>, Type>)
  // clang-format off
  if constexpr RECORD(Options) {
    FIELD(eps), FIELD(sigma), FIELD(threshold), FIELD(metric), FIELD(forbid_nonfinite);
    FIELD(attacker_fraction), FIELD(output_level), FIELD(strategy), FIELD(seed);
  } else if constexpr RECORD(FitResult) {
    FIELD(mean), FIELD(removed), FIELD(top_sigma), FIELD(sigma_upper_bound), FIELD(history);
    FIELD(distant_fraction), FIELD(rules), FIELD(envelope), FIELD(scorer);
    FIELD(row_weights), FIELD(row_scores), FIELD(fill), FIELD(present_fractions);
    FIELD(min_present_fraction), FIELD(covariance), FIELD(whitening);
  } else if constexpr RECORD(Embedding) {
    FIELD(points), FIELD(unit);
  } else if constexpr RECORD(Round) {
    FIELD(rule_count), FIELD(removed), FIELD(top_sigma);
  } else if constexpr RECORD(AffineTransform) {
    FIELD(origin), FIELD(scale), FIELD(whitening);
  } else if constexpr RECORD(RowScores) {
    FIELD(transform), FIELD(column_factors), FIELD(directions), FIELD(centers), FIELD(mean);
    FIELD(mean_projections), FIELD(leverage_factors), FIELD(missing_scales);
  } else if constexpr RECORD(Threshold) {
    FIELD(low), FIELD(center), FIELD(high), FIELD(factor);
  } else if constexpr RECORD(Downweight) {
    FIELD(forms), FIELD(offsets);
  } else if constexpr RECORD(WeightRule) {
    FIELD(scores), FIELD(action);
  } else if constexpr RECORD(OutlierScorer) {
    FIELD(scores), FIELD(forms), FIELD(centers), FIELD(scales);
  } else if constexpr RECORD(BackendInfo) {
    FIELD(row_count), FIELD(column_count), FIELD(is_float32), FIELD(is_weighted);
    FIELD(supports_gram), FIELD(has_pass_latency), FIELD(is_filled);
  } else if constexpr RECORD(MomentRequest) {
    FIELD(transform), FIELD(needs_scatter), FIELD(vectors), FIELD(column_factors);
  } else if constexpr RECORD(WeightTotals) {
    FIELD(nonfinite), FIELD(finite), FIELD(surviving), FIELD(kept);
  } else if constexpr RECORD(Moments) {
    FIELD(totals), FIELD(sum_of_squares), FIELD(sum), FIELD(product), FIELD(max_norms);
    FIELD(present_weights);
  } else if constexpr RECORD(HistogramRequest) {
    FIELD(centers), FIELD(offsets), FIELD(radii), FIELD(count_factor);
  } else if constexpr RECORD(Histograms) {
    FIELD(weights), FIELD(counts);
  } else if constexpr RECORD(RowValues) {
    FIELD(sample_weights), FIELD(kept), FIELD(scores);
  } else if constexpr RECORD(ScaleOptions) {
    FIELD(step_level), FIELD(max_scale_growth), FIELD(tail_quantile);
  } else if constexpr RECORD(ColumnRequest) {
    FIELD(weights), FIELD(eps), FIELD(scale_options), FIELD(scale), FIELD(needs_columns);
    FIELD(min_untied_fraction);
  } else if constexpr RECORD(ColumnStatistics) {
    FIELD(medians), FIELD(factors), FIELD(steps), FIELD(tail_scales), FIELD(max_step);
    FIELD(max_tail_scale), FIELD(norms), FIELD(fingerprints), FIELD(missing_scales);
    FIELD(clipped_means);
  } else {
    return std::false_type{};
  }
  // clang-format on
#undef RECORD
#undef FIELD
}

template <class T>
concept Record = std::is_void_v<decltype(visit_fields(std::declval<T&>(), [](auto&&...) {}))>;

using Action = decltype(WeightRule::action);

template <class T>
py::object to_python(const T& value) {
  if constexpr (Record<T>) {
    py::dict fields;
    visit_fields(value,
                 [&](py::handle name, const auto& field) { fields[name] = to_python(field); });
    return fields;
  } else if constexpr (std::is_same_v<T, Action>) {
    return std::visit([](const auto& action) { return to_python(action); }, value);
  } else if constexpr (std::is_same_v<T, Rules> || std::is_same_v<T, std::vector<Round>>) {
    py::list items;
    for (const auto& item : value) items.append(to_python(item));
    return items;
  } else if constexpr (std::is_base_of_v<py::object, T>) {
    return value;
  } else if constexpr (requires { *value; }) {
    return value ? to_python(*value) : py::none();
  } else {
    return py::cast(value, py::return_value_policy::copy);
  }
}

/// Checks types and field names, but not shapes.
template <class T>
T from_python(py::handle value) {
  if constexpr (Record<T>) {
    if (!py::isinstance<py::dict>(value)) throw py::type_error("a record must be a dict");
    T record{};
    std::size_t field_count = 0;
    visit_fields(record, [&]<class Field>(py::handle name, Field& field) {
      if (field_count == py::len(value) || !py::reinterpret_borrow<py::dict>(value).contains(name))
        return;
      field = from_python<Field>(value[name]);
      ++field_count;
    });
    require(field_count == py::len(value), "a record has an unknown field");
    return record;
  } else if constexpr (std::is_same_v<T, Action>) {
    if (py::isinstance<py::dict>(value) && value.contains("forms"))
      return from_python<Downweight>(value);
    return from_python<Threshold>(value);
  } else if constexpr (std::is_enum_v<T>) {
    return static_cast<T>(value.cast<std::underlying_type_t<T>>());
  } else {
    return value.cast<T>();
  }
}

// These also validate the shapes, for data with `column_count` columns.
Options to_options(py::handle value);
AffineTransform to_transform(py::handle value, Index column_count);
MomentRequest to_moment_request(py::handle value, Index column_count);
RowScores to_row_scores(py::handle value, Index column_count);
WeightRule to_rule(py::handle value, Index column_count);
OutlierScorer to_scorer(py::handle value, Index column_count);

}  // namespace filterl2::bindings
