cmake_minimum_required(VERSION 3.21)
project(filterl2 LANGUAGES CXX)

option(FILTERL2_WERROR "Treat compiler warnings as errors" OFF)
set(FILTERL2_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
set(FILTERL2_ISAS "" CACHE STRING "Python modules to build; by default, all for this processor")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()

if(SKBUILD)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
endif()
include(cpp/cmake/Eigen.cmake)
include(cpp/cmake/Core.cmake)

if(SKBUILD)
  include(cpp/cmake/Modules.cmake)
else()
  filterl2_add_core(filterl2)
  add_library(filterl2::filterl2 ALIAS filterl2)
endif()
