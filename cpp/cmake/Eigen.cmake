# The system's or conda's Eigen if it is new enough, and otherwise the one that pip fetched.
# No version goes to find_package, because Eigen 5 refuses a request for 3.4.
set(hints)
if(DEFINED ENV{CONDA_PREFIX})
  set(hints "$ENV{CONDA_PREFIX}" "$ENV{CONDA_PREFIX}/Library")
endif()
find_package(Eigen3 QUIET NO_MODULE HINTS ${hints})

if(Eigen3_FOUND AND Eigen3_VERSION VERSION_GREATER_EQUAL 3.4)
  get_target_property(FILTERL2_EIGEN_INCLUDE Eigen3::Eigen INTERFACE_INCLUDE_DIRECTORIES)
  set(FILTERL2_EIGEN_VERSION "${Eigen3_VERSION}")
elseif(SKBUILD)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
      "import importlib.metadata as m; e = m.distribution('cmeel-eigen'); print(e.locate_file('cmeel.prefix/include/eigen3').as_posix(), e.version, sep=';', end='')"
    OUTPUT_VARIABLE fetched
    COMMAND_ERROR_IS_FATAL ANY)
  list(GET fetched 0 FILTERL2_EIGEN_INCLUDE)
  list(GET fetched 1 FILTERL2_EIGEN_VERSION)
else()
  message(FATAL_ERROR "filterl2 needs Eigen 3.4 or later. Install it, or set CMAKE_PREFIX_PATH.")
endif()
message(STATUS "filterl2: Eigen ${FILTERL2_EIGEN_VERSION} in ${FILTERL2_EIGEN_INCLUDE}")
