// Copies a tensor of any strides. Every GPU engine holds this kernel, and the runtime includes this file for
// the layout of its parameter.

struct StridedCopyParameters {
  static constexpr int kMostAxes = 8;

  /// Strides count bytes.
  struct Axis {
    long long size;
    long long to_stride;
    long long from_stride;
  };

  char* to;
  const char* from;
  long long moves;
  int unit;  ///< Bytes in one move: 1, 2, 4, 8 or 16.
  int rank;
  Axis axes[kMostAxes];  ///< The fastest is last.
};

#ifdef __CUDACC__

template <class Unit>
__device__ void move_unit(char* to, const char* from) {
  *reinterpret_cast<Unit*>(to) = *reinterpret_cast<const Unit*>(from);
}

extern "C" __global__ void __launch_bounds__(256)
    castiron_strided_copy(const __grid_constant__ StridedCopyParameters copy) {
  const long long threads = static_cast<long long>(gridDim.x) * blockDim.x;
  const long long first = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
  for (long long move = first; move < copy.moves; move += threads) {
    char* to = copy.to;
    const char* from = copy.from;
    long long rest = move;
    for (int axis = copy.rank - 1; axis > 0; --axis) {
      const long long coordinate = rest % copy.axes[axis].size;
      rest /= copy.axes[axis].size;
      to += coordinate * copy.axes[axis].to_stride;
      from += coordinate * copy.axes[axis].from_stride;
    }
    to += rest * copy.axes[0].to_stride;
    from += rest * copy.axes[0].from_stride;

    switch (copy.unit) {
      case 1: move_unit<char>(to, from); break;
      case 2: move_unit<short>(to, from); break;
      case 4: move_unit<int>(to, from); break;
      case 8: move_unit<long long>(to, from); break;
      default: move_unit<int4>(to, from); break;
    }
  }
}

#endif
