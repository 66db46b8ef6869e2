#pragma once

#include <string>
#include <string_view>

#include "plan/plan.hpp"
#include "report/plan/overview.hpp"

/// The pictures of the page. Each is empty if the plan lacks what it shows, and none holds a user's text.
namespace trainplan::html {

std::string layer_grid(const Plan& plan);
std::string memory_bars(const Plan& plan);
std::string step_bar(const Plan& plan);
std::string schedule_picture(const Plan& plan);
std::string rank_map(const Plan& plan);

/// One entry of a legend, whose swatch has the CSS classes `look`.
std::string legend_entry(std::string_view look, std::string_view meaning, std::string_view letter = {});

/// The CSS class for it.
std::string_view tone_name(Overview::Tone tone);
std::string_view style_sheet();

}  // namespace trainplan::html
