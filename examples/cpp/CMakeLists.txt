# The examples as a project of their own, built against an installed Castiron: see docs/cpp.md.
cmake_minimum_required(VERSION 3.22)
project(castiron_examples LANGUAGES C CXX)

find_package(castiron 0.1 REQUIRED)

add_executable(run_engine run_engine.cpp)
target_compile_features(run_engine PRIVATE cxx_std_20)
target_link_libraries(run_engine PRIVATE castiron::castiron)

add_executable(run_from_c run_from_c.c)
set_target_properties(run_from_c PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(run_from_c PRIVATE -Wall -Wextra -Wpedantic -Werror)
target_link_libraries(run_from_c PRIVATE castiron::castiron)
