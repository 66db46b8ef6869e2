#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "verify/consistency/parts.hpp"

namespace trainplan::verify {
namespace {

/// One kind of group, whose `size` members are `stride` apart.
struct GroupKind {
  /// 0 in a job with an encoder, which has groups of two shapes and may be in several pipelines, and in one with extra
  /// weight shards, whose ranks lie between those of other groups.
  std::size_t size = 0;
  std::size_t stride = 1;
  std::vector<bool> has_rank;
};

using GroupKinds = std::map<std::string, GroupKind, std::less<>>;

/// In Megatron's order, tp-cp-dp-pp or tp-cp-pp-dp, with ep in the place of cp for the experts.
GroupKinds expected_groups(const Plan& plan, std::size_t world) {
  const std::size_t tp = plan.degree("tp");
  const std::size_t cp = plan.degree("cp");
  const std::size_t dp = plan.degree("dp");
  const std::size_t pp = plan.degree("pp");
  const std::size_t ep = plan.degree("ep");
  const std::size_t etp = plan.degree("etp");
  const bool has_pp_first = plan.arg("use_tp_pp_dp_mapping").is_on();
  const std::size_t pp_inside = has_pp_first ? pp : 1;
  GroupKinds kinds = {{"tp", {tp, 1}},
                      {"cp", {cp, tp}},
                      {"dp", {dp, tp * cp * pp_inside}},
                      {"pp", {pp, tp * cp * (has_pp_first ? 1 : dp)}},
                      {"ep", {ep, etp}},
                      {"expert_dp", {world / (etp * ep * pp), etp * ep * pp_inside}}};
  if (plan.has_grid()) {
    kinds.insert({{"tp_x", {plan.degree("tp_x"), 1}}, {"tp_y", {plan.degree("tp_y"), plan.degree("tp_x")}}});
  }
  const PlanValue expert_shards = plan.arg("expert_tensor_parallel_num_weight_shards");
  const bool is_irregular = tp * cp * dp * pp != world ||
                            (expert_shards.is_known() && expert_shards.number() > static_cast<double>(etp));
  if (!is_irregular && world % (etp * ep * pp) != 0) {
    plan["world_size"].refuse(fmt::format("a multiple of {}, the product of parallel.etp, ep and pp", etp * ep * pp));
  }
  for (auto& [name, kind] : kinds) {
    kind.size = is_irregular ? 0 : kind.size;
    kind.has_rank.resize(world);
  }
  return kinds;
}

/// Checks `groups` as the parser passes over it, since a huge plan's would take gigabytes as a tree.
class GroupReader final : public nlohmann::json_sax<nlohmann::json> {
public:
  explicit GroupReader(GroupKinds kinds) : m_kinds(std::move(kinds)) {}

  bool null() override { return m_depth == k_in_plan || other_value(); }
  bool boolean(bool /*truth*/) override { return other_value(); }
  bool number_integer(std::int64_t /*number*/) override { return other_value(); }
  bool number_float(double /*number*/, const std::string& /*text*/) override { return other_value(); }
  bool string(std::string& /*text*/) override { return other_value(); }
  bool binary(binary_t& /*bytes*/) override { return other_value(); }
  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    throw std::logic_error("a plan that was read is not valid JSON");
  }

  bool key(std::string& name) override {
    if (m_depth == k_in_plan) {
      m_is_in_groups = name == "groups";
    } else if (m_depth == k_in_groups && m_is_in_groups) {
      const auto found = m_kinds.find(name);
      if (found == m_kinds.end() && (name == "tp_x" || name == "tp_y")) {
        throw Error(fmt::format("groups.{} is there, but args.tp_2d is off", name));
      }
      // A later release may add kinds.
      m_kind = found != m_kinds.end() ? &*found : nullptr;
      m_group = 0;
    }
    return true;
  }

  bool start_object(std::size_t /*size*/) override {
    if (m_depth != k_in_plan) {
      other_value();
    }
    ++m_depth;
    return true;
  }

  bool end_object() override {
    if (--m_depth == k_in_plan && m_is_in_groups) {
      m_kind = nullptr;
      require_every_rank();
    }
    return true;
  }

  bool start_array(std::size_t /*size*/) override {
    if (m_depth != k_in_groups && m_depth != k_in_kind) {
      other_value();
    }
    ++m_depth;
    m_members = 0;
    return true;
  }

  bool end_array() override {
    if (m_depth-- == k_in_group && m_kind != nullptr) {
      if (const std::size_t size = m_kind->second.size; size > 0 && m_members != size) {
        refuse(fmt::format("has a size of {}, but the parallel sizes give {}", m_members, size));
      }
      ++m_group;
    }
    return true;
  }

  bool number_unsigned(std::uint64_t rank) override {
    if (m_kind == nullptr || m_depth != k_in_group) {
      return other_value();
    }
    auto& [size, stride, has_rank] = m_kind->second;
    if (rank >= has_rank.size()) {
      refuse(fmt::format("has rank {}, but world_size is {}", rank, has_rank.size()));
    }
    if (size > 0 && has_rank[rank]) {
      refuse(fmt::format("has rank {}, which is listed before", rank));
    }
    if (m_members > 0 && m_members < size && rank != m_last_rank + stride) {
      refuse(
        fmt::format("has rank {} after {}, but the parallel sizes put its ranks {} apart", rank, m_last_rank, stride));
    }
    has_rank[rank] = true;
    m_last_rank = rank;
    ++m_members;
    return true;
  }

private:
  static constexpr int k_in_plan = 1;
  static constexpr int k_in_groups = 2;
  static constexpr int k_in_kind = 3;
  static constexpr int k_in_group = 4;

  bool other_value() const {
    if (m_is_in_groups && m_depth == k_in_plan) {
      throw Error("groups should be an object, or null");
    }
    if (m_kind != nullptr) {
      throw Error(fmt::format("groups.{} should be a list of lists of ranks", m_kind->first));
    }
    return true;
  }

  void require_every_rank() const {
    for (const auto& [name, kind] : m_kinds) {
      if (const auto gap = std::find(kind.has_rank.begin(), kind.has_rank.end(), false); gap != kind.has_rank.end()) {
        throw Error(fmt::format("groups.{} has no group for rank {}", name, gap - kind.has_rank.begin()));
      }
    }
  }

  [[noreturn]] void refuse(std::string_view fault) const {
    throw Error(fmt::format("groups.{}[{}] {}", m_kind->first, m_group, fault));
  }

  GroupKinds m_kinds;
  GroupKinds::value_type* m_kind = nullptr;
  int m_depth = 0;
  bool m_is_in_groups = false;
  std::size_t m_group = 0;
  std::size_t m_members = 0;
  std::uint64_t m_last_rank = 0;
};

}  // namespace

void require_consistent_groups(const Plan& plan, std::string_view text) {
  where_known([&] {
    GroupReader reader(expected_groups(plan, plan["world_size"].whole(1, limits::k_world_size)));
    nlohmann::json::sax_parse(text, &reader);
  });
}

}  // namespace trainplan::verify
