#pragma once

#include <pybind11/pybind11.h>

namespace filterl2::bindings {

void bind_dense_backend(pybind11::module_& module);
void bind_fit(pybind11::module_& module);
void bind_kernels(pybind11::module_& module);

}  // namespace filterl2::bindings
