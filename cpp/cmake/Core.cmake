find_package(Threads REQUIRED)

function(filterl2_set_warnings target)
  if(NOT MSVC)
    # GCC reports Eigen's packet types, and the deliberately undefined lanes in its own intrinsics.
    target_compile_options(${target} PRIVATE
      -Wall -Wextra -Wno-missing-field-initializers -Wno-ignored-attributes
      $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-uninitialized -Wno-array-bounds>)
  endif()
  set_target_properties(${target} PROPERTIES COMPILE_WARNING_AS_ERROR ${FILTERL2_WERROR})
endfunction()

# The core as a static library. Further arguments are instruction-set flags. They are public,
# because Eigen's types have to be compiled alike on both sides of a call.
function(filterl2_add_core target)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/cpp/src/*.cpp")
  add_library(${target} STATIC ${sources})
  target_include_directories(${target} PUBLIC "${PROJECT_SOURCE_DIR}/cpp/include"
    PRIVATE "${PROJECT_SOURCE_DIR}/cpp/src")
  target_include_directories(${target} SYSTEM PUBLIC ${FILTERL2_EIGEN_INCLUDE})
  target_link_libraries(${target} PUBLIC Threads::Threads)
  target_compile_features(${target} PUBLIC cxx_std_20)
  # Eigen 5's AVX-512 kernels take minutes to compile, and no pass uses them.
  target_compile_definitions(${target} PUBLIC
    EIGEN_USE_AVX512_GEMM_KERNELS=0 EIGEN_USE_AVX512_TRSM_KERNELS=0)
  target_compile_options(${target} PUBLIC ${ARGN} $<$<CXX_COMPILER_ID:MSVC>:/bigobj>
    PRIVATE $<$<NOT:$<CXX_COMPILER_ID:MSVC>>:-fno-math-errno -fno-trapping-math>)
  if(FILTERL2_SANITIZE)
    set(sanitize -fsanitize=${FILTERL2_SANITIZE} -fno-sanitize-recover=all)
    target_compile_options(${target} PUBLIC ${sanitize} -g1 -O1)
    target_link_options(${target} PUBLIC ${sanitize})
  endif()
  # Hidden symbols keep each module's copy of Eigen apart from the others'.
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  filterl2_set_warnings(${target})
endfunction()
