//===- ToomCook.cpp - The matrices of Winograd's convolution --------------===//

#include "ToomCook.h"

#include <cmath>
#include <numbers>

using namespace braze::cpu;

/// The coefficients, in rising degree, of the polynomial with these roots.
static std::vector<double> expand(const std::vector<double> &roots,
                                  size_t count) {
  std::vector<double> coefficients(count, 0);
  coefficients[0] = 1;
  for (double root : roots)
    for (size_t i = count; i-- > 0;)
      coefficients[i] = (i ? coefficients[i - 1] : 0) - root * coefficients[i];
  // Terms that cancel must vanish, so that the generators can skip them.
  for (double &coefficient : coefficients)
    coefficient = std::abs(coefficient) < 1e-12 ? 0 : float(coefficient);
  return coefficients;
}

ToomCook::ToomCook(int64_t tile) : output(tile) {
  // For a tile of 4, these points give smaller rounding errors than the usual
  // 0, 1, -1, 2 and -2.
  constexpr double root = std::numbers::sqrt2;
  std::vector<double> points =
      tile == 2 ? std::vector<double>{0, 1, -1}
                : std::vector{0., 1 / root, -1 / root, root, -root};
  for (double point : points) {
    std::vector<double> others = points;
    std::erase(others, point);
    double scale = 1;
    for (double other : others)
      scale /= point - other;
    input.push_back(expand(others, tile + 2));
    filter.push_back({scale, scale * point, scale * point * point});
    for (int64_t i = 0; i < tile; ++i)
      output[i].push_back(float(std::pow(point, i)));
  }
  // The last point is infinity.
  input.push_back(expand(points, tile + 2));
  filter.push_back({0, 0, 1});
  for (int64_t i = 0; i < tile; ++i)
    output[i].push_back(i == tile - 1);
}
