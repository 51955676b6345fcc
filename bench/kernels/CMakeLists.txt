cmake_minimum_required(VERSION 3.21)
project(filterl2_kernel_benchmark LANGUAGES CXX)

add_subdirectory(../.. filterl2)

add_executable(kernels main.cpp)
target_include_directories(kernels PRIVATE ../../cpp/src)
target_link_libraries(kernels PRIVATE filterl2::filterl2)
