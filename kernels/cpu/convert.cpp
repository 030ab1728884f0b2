#include "kernels/cpu/convert.hpp"

#include <functional>

#include "kernels/core/dispatch.hpp"

namespace troupe::kernels {
namespace {

template <class T>
T element(Run run, Index i) {
  return static_cast<const T*>(run.data)[run.repeats ? 0 : i];
}

template <class T, class Compare>
void compare_run(Run a, Run b, void* y, Index count) {
  for (Index i = 0; i < count; ++i) {
    static_cast<bool*>(y)[i] = Compare{}(element<T>(a, i), element<T>(b, i));
  }
}

template <class T>
void select_run(Run condition, Run a, Run b, void* y, Index count) {
  for (Index i = 0; i < count; ++i) {
    const T yes = element<T>(a, i);  // Both are read, so that the choice needs no branch.
    const T no = element<T>(b, i);
    static_cast<T*>(y)[i] = element<std::uint8_t>(condition, i) != 0 ? yes : no;
  }
}

}  // namespace

UnaryKernel cast(DType from, DType to) {
  return visit_dtype(from, [to]<class From>(From) {
    return visit_dtype(to, []<class To>(To) -> UnaryKernel { return cast_run<From, To>; });
  });
}

BinaryKernel compare(Comparison kind, DType dtype) {
  return visit_dtype(dtype, [kind]<class T>(T) -> BinaryKernel {
    switch (kind) {
      case Comparison::less: return compare_run<T, std::less<>>;
      case Comparison::less_equal: return compare_run<T, std::less_equal<>>;
      case Comparison::equal: return compare_run<T, std::equal_to<>>;
      case Comparison::not_equal: break;
    }
    return compare_run<T, std::not_equal_to<>>;
  });
}

SelectKernel select(DType dtype) {
  return visit_element_size(dtype, []<class T>(T) -> SelectKernel { return select_run<T>; });
}

}  // namespace troupe::kernels
