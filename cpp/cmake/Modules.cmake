# One extension module for each instruction set, from the same source.
find_package(pybind11 CONFIG REQUIRED)

if(MSVC)
  set(flags_avx2 /arch:AVX2)
  set(flags_avx512 /arch:AVX512)
else()
  set(flags_avx2 -mavx2 -mfma -mf16c -mbmi2)
  set(flags_avx512 ${flags_avx2} -mavx512f -mavx512dq -mavx512cd -mavx512bw -mavx512vl)
endif()

set(isas ${FILTERL2_ISAS})
if(NOT isas)
  # Ask the compiler, since it may be building for another processor than this one.
  include(CheckCXXSourceCompiles)
  check_cxx_source_compiles(
    "#if !defined(__x86_64__) && !defined(_M_X64)\n#error\n#endif\nint main() {}" FILTERL2_X86_64)
  set(isas baseline)
  if(FILTERL2_X86_64)
    list(APPEND isas avx2 avx512)
  endif()
endif()

file(GLOB bindings CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/cpp/bindings/*.cpp")
foreach(isa IN LISTS isas)
  filterl2_add_core(filterl2_${isa} ${flags_${isa}})
  pybind11_add_module(_core_${isa} NO_EXTRAS ${bindings})
  target_link_libraries(_core_${isa} PRIVATE filterl2_${isa})
  target_include_directories(_core_${isa} PRIVATE "${PROJECT_SOURCE_DIR}/cpp/src")
  target_compile_definitions(_core_${isa} PRIVATE
    FILTERL2_MODULE=_core_${isa}
    FILTERL2_INSTRUCTION_SET="${isa}"
    FILTERL2_EIGEN_VERSION="${FILTERL2_EIGEN_VERSION}")
  filterl2_set_warnings(_core_${isa})
  install(TARGETS _core_${isa} LIBRARY DESTINATION filterl2)
endforeach()
