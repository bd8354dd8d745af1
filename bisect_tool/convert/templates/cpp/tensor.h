// Dense tensors in row-major order: their checks, types and layouts. It needs C++17, and is the same for every model.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "Build this file without -ffast-math, which removes its checks for NaN and Inf."
#endif

namespace shipped {

using Shape = std::vector<int64_t>;

// The inputs are not among those that the model is right for. Any other exception is a failure of the runtime.
struct Refused : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

inline void refuse_unless(bool is_so, const std::string& message) {
  if (!is_so) throw Refused(message);
}

inline void fail_unless(bool is_so, const char* message) {
  if (!is_so) throw std::runtime_error(message);
}

inline size_t count(const Shape& shape, size_t first = 0, size_t end = SIZE_MAX) {
  size_t product = 1;
  for (size_t axis = first; axis < shape.size() && axis < end; ++axis) product *= shape[axis];
  return product;
}

// Values that something else owns. The type is spelled as in numpy: "f4" is float, "i8" int64_t, and "b1" bool.
struct View {
  Shape shape;
  std::string type;
  const void* data;
  size_t bytes() const { return count(shape) * (type[1] - '0'); }
};

template <class T>
struct Tensor {
  Shape shape;
  std::vector<std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>> values;
  View view() const {
    const char* kind = std::is_same_v<T, bool> ? "b" : std::is_unsigned_v<T> ? "u" : std::is_integral_v<T> ? "i" : "f";
    return {shape, kind + std::to_string(sizeof(T)), values.data()};
  }
};

template <class T>
void check_shape(const std::string& what, const Tensor<T>& x, const Shape& least, const Shape& most) {
  refuse_unless(x.shape.size() == least.size(), what + " must have " + std::to_string(least.size()) + " dims.");
  for (size_t axis = 0; axis < least.size(); ++axis) {
    if (x.shape[axis] >= least[axis] && x.shape[axis] <= most[axis]) continue;
    throw Refused(what + " has the size " + std::to_string(x.shape[axis]) + " in dim " + std::to_string(axis) +
                  ". This model takes " + std::to_string(least[axis]) + " to " + std::to_string(most[axis]) + ".");
  }
  refuse_unless(x.values.size() == count(x.shape), what + " has another number of values than its shape says.");
}

enum Allowed { kFractions = 1, kNan = 2, kMinusInf = 4, kPlusInf = 8 };

// `low` and `high` bound the finite values.
template <class T, class Bound>
void check_values(const std::string& what, const Tensor<T>& x, Bound low, Bound high, int allowed = 0) {
  for (Bound value : x.values) {
    bool fits = value >= low && value <= high;
    if constexpr (!std::is_integral_v<T>) {
      if (std::isfinite(value)) fits = fits && (allowed & kFractions || value == std::floor(value));
      else fits = allowed & (std::isnan(value) ? kNan : value < 0 ? kMinusInf : kPlusInf);
    }
    if (!fits) throw Refused(what + " holds " + std::to_string(value) + ", which is outside this model's limits.");
  }
}

// A float may be rounded to a narrower one. An integer keeps its value, or this fails.
template <class To, class From>
Tensor<To> cast_from(const View& x) {
  const From* first = static_cast<const From*>(x.data);
  if constexpr (std::is_integral_v<To> && !std::is_same_v<To, From>) {
    const auto fits = [](From value) {
      using Limits = std::numeric_limits<To>;
      if constexpr (std::is_integral_v<From>) return From(To(value)) == value && (To(value) > 0) == (value > 0);
      const double wide = double(value);
      return wide == std::floor(wide) && wide >= double(Limits::min()) && wide < double(Limits::max()) + 1;
    };
    fail_unless(std::all_of(first, first + count(x.shape), fits), "A value does not fit the original's integer type.");
  }
  return {x.shape, {first, first + count(x.shape)}};
}

template <class To>
Tensor<To> cast(const View& x) {
#ifdef __FLT16_MAX__
  if (x.type == "f2") return cast_from<To, _Float16>(x);
#endif
  if (x.type == "f4") return cast_from<To, float>(x);
  if (x.type == "f8") return cast_from<To, double>(x);
  if (x.type == "i1") return cast_from<To, int8_t>(x);
  if (x.type == "i2") return cast_from<To, int16_t>(x);
  if (x.type == "i4") return cast_from<To, int32_t>(x);
  if (x.type == "i8") return cast_from<To, int64_t>(x);
  if (x.type == "u1" || x.type == "b1") return cast_from<To, uint8_t>(x);
  if (x.type == "u2") return cast_from<To, uint16_t>(x);
  if (x.type == "u4") return cast_from<To, uint32_t>(x);
  fail_unless(x.type == "u8", "The runtime gave a tensor of a type that is not known here.");
  return cast_from<To, uint64_t>(x);
}

// As np.moveaxis, where -1 is the last axis.
template <class T>
Tensor<T> move_axis(const Tensor<T>& x, int from, int to) {
  const int rank = x.shape.size();
  from += from < 0 ? rank : 0, to += to < 0 ? rank : 0;
  fail_unless(std::min(from, to) >= 0 && std::max(from, to) < rank, "The runtime gave a tensor with too few dims.");
  // The axes from `first` up to `middle` change places with those from there up to `end`.
  const int first = std::min(from, to), end = std::max(from, to) + 1, middle = from < to ? from + 1 : from;
  const size_t rows = count(x.shape, first, middle), columns = count(x.shape, middle, end), run = count(x.shape, end);
  Tensor<T> y = x;
  std::rotate(y.shape.begin() + first, y.shape.begin() + middle, y.shape.begin() + end);
  auto next = y.values.begin();
  for (size_t start = 0; start < x.values.size(); start += rows * columns * run)
    for (size_t column = 0; column < columns; ++column)
      for (size_t row = 0; row < rows; ++row)
        next = std::copy_n(&x.values[start + (row * columns + column) * run], run, next);
  return y;
}

template <class T>
Tensor<T> reshaped(Tensor<T> x, const Shape& shape) {
  fail_unless(count(shape) == x.values.size(), "A tensor has another size than the original's.");
  return {shape, std::move(x.values)};
}

// For a runtime that adds or drops axes of size 1. `axes` has, for each of the result's, which of `rank` it is, or -1.
template <class T>
Tensor<T> with_axes(Tensor<T> x, const std::vector<int>& axes, size_t rank) {
  Shape shape;
  for (int axis : axes) shape.push_back(axis >= 0 && x.shape.size() == rank ? x.shape[axis] : 1);
  fail_unless(count(shape) == x.values.size(), "The shape of an output does not tell the original's.");
  return {shape, std::move(x.values)};
}

}  // namespace shipped
