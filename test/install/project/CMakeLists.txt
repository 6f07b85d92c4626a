cmake_minimum_required(VERSION 3.16)
project(sides CXX)

find_package(lockstep 0.1 REQUIRED)
add_executable(sides main.cpp)
target_link_libraries(sides PRIVATE lockstep::lockstep)
