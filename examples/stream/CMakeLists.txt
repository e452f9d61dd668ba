cmake_minimum_required(VERSION 3.25)
project(Stream LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_package(Braze 0.1 REQUIRED)

add_executable(stream Stream.cpp)
target_link_libraries(stream PRIVATE Braze::Runtime)
