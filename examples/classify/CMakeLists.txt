cmake_minimum_required(VERSION 3.25)
project(Classify LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_package(Braze 0.1 REQUIRED)
find_package(Threads REQUIRED)
find_library(STB stb REQUIRED)

add_executable(classify Classify.cpp)
target_link_libraries(classify PRIVATE Braze::Runtime Threads::Threads ${STB})
