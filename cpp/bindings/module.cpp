// Compiled once for each instruction set, under the name FILTERL2_MODULE.
#include "module.hpp"

#include "cpu.hpp"
#include "records.hpp"

namespace filterl2::bindings {
namespace {

/// Raises the core's errors as one exception type, whose argument is a dict that describes them.
void translate_exception(const py::object& type, const std::exception_ptr& thrown,
                         py::dict& fields) {
  try {
    std::rethrow_exception(thrown);
  } catch (const BatchError& error) {
    fields["index"] = error.index;
    return translate_exception(type, dynamic_cast<const std::nested_exception&>(error).nested_ptr(),
                               fields);
  } catch (const FilterError& error) {
    fields["message"] = error.what();
  } catch (const NonFiniteError&) {
    fields["is_nonfinite"] = true;
  }
  py::set_error(type, type(fields));
}

PYBIND11_CONSTINIT py::gil_safe_call_once_and_store<py::object> error_type;

}  // namespace
}  // namespace filterl2::bindings

// The module has no mutable global state, so free-threaded Python needs no GIL for it.
PYBIND11_MODULE(FILTERL2_MODULE, module, pybind11::mod_gil_not_used()) {
  using namespace filterl2::bindings;
  error_type.call_once_and_store_result(
      [&] { return py::exception<filterl2::FilterError>(module, "CoreError"); });
  // NOLINTNEXTLINE(performance-unnecessary-value-param): pybind11 fixes the signature
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    py::dict fields;
    translate_exception(error_type.get_stored(), thrown, fields);
  });
  bind_dense_backend(module);
  bind_fit(module);
  bind_kernels(module);
  module.def("get_runnable_instruction_sets",
             [] { return select_instruction_sets(read_cpu_features()); });
  module.attr("instruction_set") = FILTERL2_INSTRUCTION_SET;
  module.attr("eigen_version") = FILTERL2_EIGEN_VERSION;
}
