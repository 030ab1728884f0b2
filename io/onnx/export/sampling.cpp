#include "kernels/core/sampling.hpp"

#include "engine/ops/signal.hpp"
#include "io/onnx/export/form.hpp"

// The forms of the ops that sample images and signals.
namespace troupe::detail::onnx {
namespace {

using kernels::GridSampling;
using kernels::RegionPooling;

std::string channels_first_operand(const Export& e) { return e.moved(e.in[0], {0, 3, 1, 2}); }

std::string grid_sample_form(const Export& e) {
  const auto coordinates =
      static_cast<GridSampling::Coordinates>(e.attributes.integer("coordinates"));
  if (e.operand(0).shape.rank() != 4 || e.operand(1).shape.rank() != 4 ||
      coordinates == GridSampling::Coordinates::pixels)
    fail(Errc::unsupported,
         "opset 17 has no DeformConv, and its GridSample takes only images of 2 axes");
  // In the order of the enums.
  constexpr std::array interpolations{"nearest", "bilinear", "bicubic"};
  constexpr std::array outsides{"zeros", "border", "reflection"};
  const std::string y =
      e.op("GridSample", {channels_first_operand(e), e.in[1]},
           {{"mode", interpolations.at(e.attributes.integer("interpolation"))},
            {"padding_mode", outsides.at(e.attributes.integer("outside"))},
            {"align_corners", coordinates == GridSampling::Coordinates::centres ? 1 : 0}});
  return e.moved(y, {0, 2, 3, 1});
}

std::string region_pool_form(const Export& e) {
  const auto method = static_cast<RegionPooling::Method>(e.attributes.integer("method"));
  const Dims& bins = e.attributes.list("bins");
  const GraphWriter::Attribute scale{"spatial_scale",
                                     GraphWriter::Real{e.attributes.real("scale")}};
  const std::string x = channels_first_operand(e);
  if (method == RegionPooling::Method::largest_pixel) {
    const std::string owners =
        e.op("Unsqueeze", {e.converted(e.in[2], e.operand(1).dtype), e.list({1})});
    const std::string regions = e.op("Concat", {owners, e.in[1]}, {{"axis", 1}});
    return e.moved(e.op("MaxRoiPool", {x, regions}, {{"pooled_shape", bins}, scale}), {0, 2, 3, 1});
  }
  const std::string y =
      e.op("RoiAlign", {x, e.in[1], e.in[2]},
           {{"mode", method == RegionPooling::Method::average ? "avg" : "max"},
            {"coordinate_transformation_mode",
             e.attributes.flag("is_half_pixel") ? "half_pixel" : "output_half_pixel"},
            {"output_height", bins[0]},
            {"output_width", bins[1]},
            {"sampling_ratio", e.attributes.integer("samples")},
            scale});
  return e.moved(y, {0, 2, 3, 1});
}

// In opset 17, DFT needs a batch axis. Its `onesided` takes only real numbers, and only forward.
std::string fourier_form(const Export& e) {
  const Index axis = e.operand(0).shape.rank() - 2;
  const bool is_inverse = e.attributes.flag("is_inverse");
  const std::string length = e.op("Gather", {e.shape(0), e.list({axis})});
  const std::string batched = e.op("DFT", {e.op("Unsqueeze", {e.in[0], e.list({0})})},
                                   {{"axis", axis + 1}, {"inverse", is_inverse ? 1 : 0}});
  std::string y = e.op("Squeeze", {batched, e.list({0})});
  if (is_inverse) y = e.op("Mul", {y, e.converted(length, e.result(0).dtype)});
  if (!e.attributes.flag("is_one_sided")) return y;
  const std::string bins = e.op("Add", {e.op("Div", {length, e.list({2})}), e.list({1})});
  return e.op("Slice", {y, e.list({0}), bins, e.list({axis})});
}

ResultNames frames_form(const Export& e) {
  return e.rewritten([](const std::vector<Value>& in) {
    return std::vector{gather(in[0], places_in_frames(in[1]), -2)};
  });
}

}  // namespace

void add_sampling_forms(Forms& forms) {
  forms["fourier_tables"] = plain_form("Identity");  // No form reads them.
  forms["fourier_transform"] = fourier_form;
  forms["frames"] = frames_form;
  forms["pool_regions"] = region_pool_form;
  forms["sample_grid"] = grid_sample_form;
}

}  // namespace troupe::detail::onnx
