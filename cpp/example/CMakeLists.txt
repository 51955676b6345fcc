cmake_minimum_required(VERSION 3.21)
project(filterl2_example LANGUAGES CXX)

add_subdirectory(../.. filterl2)

add_executable(example main.cpp)
target_link_libraries(example PRIVATE filterl2::filterl2)
