#include "report/common/markup.hpp"
#include "report/common/numbers.hpp"
#include "report/plan/html/sections.hpp"
#include "report/plan/step_view.hpp"

namespace trainplan::html {

std::string step_bar(const Plan& plan) {
  if (!plan.step) {
    return "";
  }
  std::string bar;
  std::string legend;
  for (const StepPart& part : parts_of(*plan.step)) {
    const std::string label = fmt::format("{} {}", part.name, duration_text(part.seconds));
    bar += fmt::format(R"(<i class="{}" style="width:{:.2f}%" title="{}">{}</i>)", part.kind, 100 * part.share, label,
                       part.share * 100 > static_cast<double>(part.name.size()) ? part.name : "");
    legend += legend_entry(part.kind, label);
  }
  return fmt::format(R"(<div class="bar step">{}</div><p class="legend">{}</p><p class="soft">{}</p>)", bar, legend,
                     escape_markup(basis_of(plan)));
}

}  // namespace trainplan::html
