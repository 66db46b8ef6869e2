// --async-log-allreduce: the all-reduce of the logged loss runs beside the backward pass.

#include "engine/context.hpp"

namespace trainplan::features::async_log_allreduce {
namespace {

constexpr Step k_steps[] = {
  Patches{.apply = [](Context& c) { c.patch("megatron.training.training.train_step", "train_step"); }},
  Rule{
    .name = "async-log-allreduce-with-stock-loss",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .when = "in the first step",
    .why = "The patched step expects the loss function to return the handle of its all-reduce too. Megatron's "
           "pretrain_gpt.py does not, and stops with a KeyError unless it has been edited.",
    .upstream = "MindSpeed:mindspeed/core/data_parallel/async_log_allreduce.py:train_step",
    .bad = "pretrain_gpt.py --async-log-allreduce",
    .good = "pretrain_ours.py --async-log-allreduce",
    .check =
      [](Context& c) {
        if (c.is_installed(feature::async_log_allreduce) && c.entry() == "pretrain_gpt.py") {
          c.report(flag::async_log_allreduce, "--async-log-allreduce works only with an edited loss function")
            .help("make loss_func reduce with async_op=True and return (losses, handle) as its third result");
        }
      },
  },
};

const Registration k_registration({
  .id = feature::async_log_allreduce,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::async_log_allreduce); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::async_log_allreduce
