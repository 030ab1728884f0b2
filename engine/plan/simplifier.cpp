#include "engine/plan/simplifier.hpp"

#include <typeinfo>

#include "engine/ops/view.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

using Item = Draft::Item;
using Kind = Node::Kind;

// How much larger than its operands a folded constant may be. Without a limit, folding a broadcast
// would leave the plan holding a huge tensor.
constexpr Index most_folded_growth_bytes = 64 * Index{1024};
// A constant whose key would be longer is not shared between plans.
constexpr std::size_t longest_constant_key = 2048;

/// Appends the bytes of `parts` to a key that identifies a computation. Equal keys mean equal
/// results.
template <class... Parts>
void add_to_key(std::string& key, const Parts&... parts) {
  const auto add = [&]<class Part>(const Part& part) {
    if constexpr (std::ranges::range<Part>) {
      add_to_key(key, part.size());
      key.append(reinterpret_cast<const char*>(part.data()), std::span(part).size_bytes());
    } else {
      key.append(reinterpret_cast<const char*>(&part), sizeof part);
    }
  };
  (add(parts), ...);
}

std::uintptr_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

std::string key_of_op(const Builtin& op) {
  std::string key = "op";
  add_to_key(key, address_of(&typeid(op)), op.name());
  for (const Attributes::Entry& entry : op.attributes().entries()) add_to_key(key, entry.numbers);
  return key;
}

/// Identifies a value by the expressions of its elements. It is empty if one is unknown.
std::string key_of_elements(const Item& item) {
  const std::optional<std::vector<Dim>>& elements = item.symbolic.elements;
  if (!elements || std::ranges::any_of(*elements, &Dim::is_unknown)) return {};
  std::string key = "elements";
  add_to_key(key, item.body, item.type.dtype, item.type.shape.dims());
  for (const Dim& element : *elements)
    add_to_key(key, element.identity().first, address_of(element.identity().second));
  return key;
}

}  // namespace

int Simplifier::add(Item item) {
  item.type = item.symbolic.type();
  std::ranges::remove_copy_if(item.symbolic.shape, std::back_inserter(item.open_dims),
                              &Dim::is_number);
  draft_.values.push_back(std::move(item));
  return static_cast<int>(draft_.values.size()) - 1;
}

int Simplifier::add_once(std::string key, Item item) {
  const auto [known, is_new] = values_by_key_.emplace(std::move(key), draft_.values.size());
  return is_new ? add(std::move(item)) : known->second;
}

int Simplifier::add_constant(const Node& node) {
  const auto [value, identity] = node.graph->constant_of(node);
  return add_constant(node, value, identity);
}

int Simplifier::add_constant(const Node& origin, const Tensor& value, std::uintptr_t identity) {
  constexpr Index compared_bytes = 64;
  const TensorType& type = value ? value.type() : origin.type;
  Item item{{.kind = Kind::constant, .origin = &origin, .constant = value},
            value ? symbolic_of(value) : symbolic_of(type),
            -1};
  item.key = "constant";
  add_to_key(item.key, type.dtype, type.shape.dims());
  if (type.bytes() <= compared_bytes || identity == 0) {
    add_to_key(item.key, value.bytes());
  } else {
    add_to_key(item.key, std::size_t{0}, identity);
  }
  std::string key = item.key;
  return add_once(std::move(key), std::move(item));
}

int Simplifier::add_variable(const Node& node, const TensorType& type) {
  std::string key = "variable";
  add_to_key(key, address_of(&node), type.shape.dims());
  return add_once(std::move(key),
                  {{.kind = Kind::variable, .origin = &node}, symbolic_of(type), -1});
}

std::string Simplifier::key_of(const Item& item) const {
  std::string key = key_of_op(*item.builtin);
  add_to_key(key, item.body, item.operands);
  return key;
}

bool Simplifier::are_operands_known(const Item& item) const {
  for (std::size_t i = 0; i < item.operands.size(); ++i) {
    const Item& operand = at(item.operands[i]);
    if (!operand.type.shape.is_known() ||
        (item.builtin->is_size_operand(i, item.operands.size()) && !operand.constant))
      return false;
  }
  return item.type.shape.is_known();
}

bool Simplifier::is_view(const Item& item) const {
  std::vector<TensorType> types;
  std::vector<const Index*> sizes;
  for (const int operand : item.operands) {
    const Tensor& constant = at(operand).constant;
    types.push_back(at(operand).type);
    sizes.push_back(constant ? static_cast<const Index*>(mutable_data(constant)) : nullptr);
  }
  return item.builtin->is_view(Operands(types, sizes), item.type);
}

bool Simplifier::is_folded_at_once(const Item& item) const {
  const auto is_at_hand = [&](int read) {
    return at(read).constant && at(read).type.bytes() <= largest_at_hand_bytes;
  };
  return item.type.bytes() <= small_bytes && std::ranges::all_of(item.reads, is_at_hand);
}

bool Simplifier::may_fail_unused(const Item& item) const {
  // An index or a divisor can make an op fail. A fold that fails later ends the compile, which an
  // op in a branch that is never taken must not do.
  const auto is_integer = [&](int read) {
    return !is_floating(at(read).type.dtype) && at(read).type.dtype != boolean;
  };
  // These bring quantized weights to their packer, and take any elements.
  constexpr std::array<std::string_view, 5> total{"cast", "dequantize", "slice", "transpose",
                                                  "unpack"};
  return item.body > 0 && !is_reshape(*item.op) &&
         std::ranges::count(total, item.op->name()) == 0 && !is_folded_at_once(item) &&
         std::ranges::any_of(item.reads, is_integer);
}

bool Simplifier::is_foldable(const Item& item) const {
  if (may_fail_unused(item)) return false;
  Index limit = most_folded_growth_bytes;
  for (const int read : item.reads) {
    if (at(read).kind != Kind::constant) return false;
    limit += at(read).type.bytes();
  }
  return item.type.bytes() <= limit;
}

bool Simplifier::is_early(const Item& item) const {
  const auto is_small = [](const Item& value) {
    return value.type.shape.is_known() && value.type.bytes() <= small_bytes;
  };
  for (std::size_t i = 0; i < item.operands.size(); ++i) {
    const Item& operand = at(item.operands[i]);
    const bool is_read =
        i < item.reads.size() || item.builtin->is_size_operand(i, item.operands.size());
    const bool is_known_early = operand.is_early || operand.kind == Kind::constant;
    if (is_read && (!is_small(operand) || !is_known_early)) return false;
  }
  return is_small(item);
}

int Simplifier::fold(Item item) {
  if (is_folded_at_once(item)) {
    std::vector<Tensor> operands;
    operands.reserve(item.reads.size());
    for (const int read : item.reads) operands.push_back(at(read).constant);
    try {
      memory_.reset();
      return add_constant(*item.origin, compute_whole(prepare_fold(draft_, item, memory_), operands,
                                                      allocate_tensor(item.type)));
    } catch (const std::exception&) {
      return -1;
    }
  }
  item.key = key_of_op(*item.builtin);
  bool is_shared = true;
  for (std::size_t i = 0; i < item.operands.size(); ++i) {
    const Item& operand = at(item.operands[i]);
    add_to_key(item.key, operand.type.dtype, operand.type.shape.dims(), operand.key);
    is_shared = is_shared && (i >= item.reads.size() || !operand.key.empty());
  }
  if (!is_shared || item.key.size() > longest_constant_key) item.key.clear();
  item.kind = Kind::constant;
  item.body = -1;
  std::string key = key_of(item);
  return add_once(std::move(key), std::move(item));
}

int Simplifier::unfolded_depth_of(const Item& item) const {
  // Weights are at most a few ops away from the form in which they are stored.
  constexpr int deepest = 12;
  if (item.is_on_device || item.packer != nullptr ||
      item.builtin->fusibility() != Builtin::Fusibility::none)
    return 0;
  int depth = 1;
  for (const int read : item.reads) {
    const Item& operand = at(read);
    if (operand.kind != Kind::constant && operand.unfolded_depth == 0) return 0;
    depth = std::max(depth, operand.unfolded_depth + 1);
  }
  return depth <= deepest && are_operands_known(item) && !may_fail_unused(item) ? depth : 0;
}

int Simplifier::folded_anyway(int value) {
  if (at(value).unfolded_depth == 0) return value;
  if (const auto [known, is_new] = folded_anyway_.emplace(value, value); !is_new)
    return known->second;
  Item item = at(value);
  item.unfolded_depth = 0;
  item.open_dims.clear();
  for (std::size_t i = 0; i < item.reads.size(); ++i) {
    item.operands[i] = item.reads[i] = folded_anyway(item.reads[i]);
    if (at(item.reads[i]).kind != Kind::constant) return value;
  }
  const int folded = fold(std::move(item));
  return folded_anyway_[value] = folded >= 0 ? folded : value;
}

void Simplifier::pack_weights(Item& item) {
  if (item.reads.size() < 2) return;
  const std::size_t required = item.builtin->packed_operands();
  const TensorType type = at(item.reads[1]).type;
  if (required == 0 && (!type.shape.is_known() || type.bytes() == 0)) return;
  const auto last = item.reads.begin() + 1 + static_cast<Index>(std::max<std::size_t>(1, required));
  std::vector<int> plain(item.reads.begin() + 1, last);
  // A weight that is unpacked or widened on its way to the packer is not kept in that larger form.
  std::vector<int> folded = plain;
  for (int& value : folded) value = options_.optimize ? folded_anyway(value) : value;
  const bool is_constant =
      std::ranges::all_of(folded, [&](int value) { return at(value).kind == Kind::constant; });
  if (is_constant) plain = folded;

  std::vector<TensorType> types;
  types.reserve(item.operands.size());
  for (const int operand : item.operands) types.push_back(at(operand).type);
  std::shared_ptr<const Builtin> packer;
  if (!item.is_on_device) {
    packer = item.builtin->packer(Operands(types), options_.isa, is_constant);
  } else if (is_constant) {
    packer = item.builtin->device_packer();
  }
  if (!packer) return;
  item.packer = draft_.plan.packers.emplace_back(std::move(packer)).get();
  std::vector<Symbolic> operands;
  operands.reserve(plain.size());
  for (const int value : plain) operands.push_back(at(value).symbolic);
  const Symbolic result = infer_symbolic(*item.packer, operands, *draft_.plan.symbols)[0];
  Item packed{{.origin = item.origin,
               .op = item.packer,
               .builtin = item.packer,
               .type = result.type(),
               .operands = plain,
               .reads = plain},
              result,
              item.body};
  std::string key = key_of(packed);
  const int place =
      is_constant ? fold(std::move(packed)) : add_once(std::move(key), std::move(packed));
  std::fill(item.reads.begin() + 1, last, place);
}

int Simplifier::add_op(Item item) {
  const bool has_device = options_.device_ledger != nullptr;
  item.type = item.symbolic.type();
  item.reads = item.operands;
  item.reads.resize(data_operands(*item.op, item.operands.size()));
  if (item.builtin == nullptr) {
    item.is_on_device = has_device && item.kind == Kind::update;
    return add(std::move(item));
  }
  if (changes_nothing(*item.op) && item.operands.size() == 1 && item.type == at(item.reads[0]).type)
    return item.reads[0];
  item.may_wrap = item.symbolic.elements &&
                  (item.type.dtype == i32 ||
                   std::ranges::any_of(item.reads, [&](int read) { return at(read).may_wrap; }));
  const bool trusts_elements = options_.optimize && !item.may_wrap;
  if (const Tensor known = trusts_elements ? item.symbolic.constant() : Tensor())
    return add_constant(*item.origin, known);
  const bool is_known = are_operands_known(item);
  if (is_known && item.type.shape.size() == 0)
    return add_constant(*item.origin, allocate_tensor(item.type));
  if (item.builtin->packed_operands() > 0) pack_weights(item);
  if (is_known) {
    const bool shares_memory = is_view(item);
    if (shares_memory && item.type == at(item.reads[0]).type) return item.reads[0];
    if (shares_memory && at(item.reads[0]).kind == Kind::variable)
      return add_variable(*at(item.reads[0]).origin, item.type);
    if (options_.optimize && is_foldable(item)) {
      if (const int folded = fold(item); folded >= 0) return folded;
    }
  }

  item.is_early = options_.optimize && item.packer == nullptr && is_early(item);
  item.is_on_device = has_device && !item.is_early &&
                      item.builtin->device_support() == Builtin::DeviceSupport::kernel;
  if (item.is_on_device) {
    const Range read = item.builtin->device_operands(item.operands.size());
    item.reads.assign(item.operands.begin() + read.begin, item.operands.begin() + read.end);
  }
  if (!options_.optimize) return add(std::move(item));
  if (!item.is_early && item.packer == nullptr) {
    // A product whose kernel takes no narrow weights would otherwise widen them in each run.
    if (item.builtin->fusibility() == Builtin::Fusibility::any) {
      for (int& read : item.reads) read = folded_anyway(read);
    }
    pack_weights(item);
  }
  item.unfolded_depth = unfolded_depth_of(item);
  std::string key = item.is_early && trusts_elements ? key_of_elements(item) : "";
  if (key.empty()) key = key_of(item);
  return add_once(std::move(key), std::move(item));
}

int Simplifier::add_tuple_op(Item item, std::vector<Symbolic> results) {
  if (options_.optimize && item.control == nullptr) {
    if (const auto known = values_by_key_.find(key_of(item)); known != values_by_key_.end())
      return known->second;
  }
  item.reads = item.operands;
  item.reads.resize(item.control != nullptr ? item.control->own_operands()
                                            : data_operands(*item.op, item.operands.size()));
  item.results = static_cast<int>(results.size());
  item.symbolic = {u8, {0}};
  if (options_.optimize && item.control == nullptr) pack_weights(item);
  const Item result{{.kind = Kind::result, .origin = item.origin}, {}, item.body};
  std::string key = key_of(item);
  const int op = add(std::move(item));
  values_by_key_[std::move(key)] = op;
  for (Symbolic& type : results) {
    Item one = result;
    one.operands = {op};
    one.symbolic = std::move(type);
    add(std::move(one));
  }
  return op;
}

}  // namespace troupe::detail
