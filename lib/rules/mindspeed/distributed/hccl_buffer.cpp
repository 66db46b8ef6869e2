// HCCL's settings for each kind of process group: the size of its buffer, and where its collectives are expanded.

#include <algorithm>

#include "base/number.hpp"
#include "base/text.hpp"
#include "engine/context.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::hccl_buffer {
namespace {

constexpr std::string_view k_list_parser =
  "MindSpeed:mindspeed/core/hccl_buffer/hccl_adaptive_func.py:_parse_key_value_string";

constexpr std::string_view k_groups =
  "dp dp_cp cp mp mp_exp tp pp embd tp_dp_cp tp_dp tp_cp tp_exp exp dp_modulo_exp pp_new_stream cp2 cp_ulysses "
  "cp_ring cp_ring_intra cp_ring_intra_overlap nd1_dim1 ag_x_sd_rcv_overlap nd1_dim2 ag_y_sd_rcv_overlap nd2_dim1 "
  "nd2_dim2";
constexpr std::string_view k_later_groups = " ep tp_ep_mp default_group";

/// What is wrong with one `group:number` entry, or nothing.
std::string fault_in(std::string_view entry, std::string_view groups, std::string_view number_kind) {
  const std::vector<std::string_view> halves = split(entry, ':');
  if (halves.size() != 2) {
    return trim(entry).empty() ? "an empty entry" : fmt::format("'{}', which is not group:number", abridged(entry));
  }
  const std::string group = replace_all(trim(halves[0]), " ", "");
  const std::vector<std::string_view> known = split_words(groups);
  if (std::ranges::count(known, group) == 0) {
    return fmt::format("the unknown group '{}'", abridged(group));
  }
  const std::string number = replace_all(trim(halves[1]), " ", "");
  if (!is_python_int(number) || number.starts_with('-') || parse_python_int(number) == 0) {
    return fmt::format("'{}' for {}, which is not a positive {}", abridged(number), group, number_kind);
  }
  return {};
}

void check_list(Context& c, TextFlag list, std::string_view number_kind, std::string_view example) {
  const bool is_later = c.is_since(release::mindspeed(26, 1));
  const std::string groups = fmt::format("{}{}", k_groups, is_later ? k_later_groups : "");
  const std::string_view text = c[list];
  for (const std::string_view entry : split(text, is_later && contains(text, ",") ? ',' : ';')) {
    if (const std::string fault = fault_in(entry, groups, number_kind); !fault.empty()) {
      c.report(list, "{} has {}", c.spelling(list), fault)
        .note(fmt::format("the groups are {}", groups))
        .help(fmt::format("write it as \"{}\"", example))
        .invalidates(list);
      return;
    }
  }
}

constexpr Rule k_malformed_sizes{
  .name = "hccl-group-buffer-malformed",
  .moment = Moment::groups,
  .before = release::mindspeed(26, 1),
  .why =
    "The value is a list such as \"dp:200;tp:300\", with sizes in megabytes and no semicolon at its end. It is "
    "read just before the process groups are made.",
  .upstream = "MindSpeed:mindspeed/core/hccl_buffer/hccl_adaptive_func.py:parse_hccl_buffer_string",
  .bad = "--hccl-group-buffer 'dp:200;ep:300'",
  .good = "--hccl-group-buffer 'dp:200;exp:300'",
  .check =
    [](Context& c) {
      if (c.is_installed(feature::hccl_group_buffer)) {
        check_list(c, flag::hccl_group_buffer, "whole number of megabytes", "dp:200;tp:300;exp:400");
      }
    },
};

constexpr Step k_given_steps[] = {
  k_malformed_sizes,
  variant_of(k_malformed_sizes,
             {
               .since = release::mindspeed(26, 1),
               .upstream = k_list_parser,
               .bad = "--hccl-group-buffer 'dp:200;moe:300'",
             }),
  Rule{
    .name = "hccl-group-buffer-ignored",
    .severity = Severity::warning,
    .moment = Moment::groups,
    .why = "The sizes are parsed and logged, but reach HCCL only when the adaptive switch is on too. The given sizes "
           "then override the worked-out ones.",
    .upstream = "MindSpeed:mindspeed/core/hccl_buffer/adaptor.py:get_nccl_options_wrapper",
    .bad = "--hccl-group-buffer dp:200",
    .good = "--hccl-group-buffer dp:200 --hccl-group-buffer-adaptive",
    .check =
      [](Context& c) {
        if (c.on(flag::hccl_group_buffer)) {
          c.require_on(flag::hccl_group_buffer, flag::hccl_group_buffer_adaptive);
        }
      },
  },
};

constexpr Step k_adaptive_steps[] = {
  Rule{
    .name = "adaptive-buffer-without-ulysses-degree",
    .moment = Moment::groups,
    .why = "For the hybrid algorithm the buffer sizes are worked out from the Ulysses degree, even when there is no "
           "context parallelism and nothing else asks for it.",
    .upstream = "MindSpeed:mindspeed/core/hccl_buffer/hccl_adaptive_func.py:hccl_buffer_auto_adaptive",
    .bad = "--hccl-group-buffer-adaptive --context-parallel-algo hybrid_cp_algo",
    .good = "--hccl-group-buffer-adaptive",
    .check =
      [](Context& c) {
        if (c.is_installed(feature::hccl_group_buffer_adaptive) &&
            c.is(flag::context_parallel_algo, "hybrid_cp_algo") && c[flag::context_parallel_size] == 1 &&
            !c.on(flag::ulysses_degree_in_cp)) {
          c.report(flag::context_parallel_algo,
                   "--hccl-group-buffer-adaptive with hybrid_cp_algo needs --ulysses-degree-in-cp")
            .also(flag::hccl_group_buffer_adaptive)
            .missing(flag::ulysses_degree_in_cp)
            .fix_by_removing(flag::context_parallel_algo);
        }
      },
  },
};

constexpr Step k_mode_steps[] = {
  Rule{
    .name = "hccl-op-mode-malformed",
    .moment = Moment::groups,
    .why = "The value is a list such as \"tp:2;dp:2\", with a positive mode for each group, and either semicolons or "
           "commas between them. It is read just before the process groups are made.",
    .upstream = k_list_parser,
    .bad = "--hccl-op-mode 2",
    .good = "--hccl-op-mode tp:2,ep:2",
    .check =
      [](Context& c) {
        if (c.is_installed(feature::hccl_op_mode)) {
          check_list(c, flag::hccl_op_mode, "whole number", "tp:2;dp:2");
        }
      },
  },
};

const Registration k_mode({
  .id = feature::hccl_op_mode,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::hccl_op_mode); },
  .steps = k_mode_steps,
});

const Registration k_given({
  .id = feature::hccl_group_buffer,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::hccl_group_buffer); },
  .steps = k_given_steps,
});

const Registration k_adaptive({
  .id = feature::hccl_group_buffer_adaptive,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::hccl_group_buffer_adaptive); },
  .steps = k_adaptive_steps,
});

}  // namespace
}  // namespace trainplan::features::hccl_buffer
