#include "report/plan/html/sections.hpp"

namespace trainplan::html {

std::string legend_entry(std::string_view look, std::string_view meaning, std::string_view letter) {
  return fmt::format(R"(<span><i class="{}">{}</i>{}</span>)", look, letter, meaning);
}

std::string_view tone_name(Overview::Tone tone) {
  using enum Overview::Tone;
  return tone == good ? "good" : tone == doubtful ? "doubtful" : tone == bad ? "bad" : "";
}

std::string_view style_sheet() {
  return R"css(
:root{color-scheme:light dark;--page:#fff;--ink:#1c2330;--soft:#596375;--line:#d9dee7;--well:#f0f2f6;
--good:#17753a;--doubtful:#8f5d00;--bad:#c0262d;--tint:86%;
--blue:#8ab4f0;--teal:#7fd1c7;--violet:#c3a6ee;--amber:#f6c064;--grey:#b6becb}
@media(prefers-color-scheme:dark){:root{--page:#14171d;--ink:#e7eaf0;--soft:#9ca6b7;--line:#323947;--well:#222731;
--good:#63d08a;--doubtful:#ecb950;--bad:#ff8585;--tint:27%;
--blue:#3867b3;--teal:#1c776e;--violet:#7351b0;--amber:#96620e;--grey:#596375}}
*{box-sizing:border-box;print-color-adjust:exact}
body{margin:0 auto;max-width:1120px;padding:24px 24px 40px;background:var(--page);color:var(--ink);
font:14px/1.5 system-ui,sans-serif;font-variant-numeric:tabular-nums}
h1{margin:0;font-size:22px}
h2{margin:28px 0 10px;padding-top:14px;border-top:1px solid var(--line);font-size:16px}
h1,dd,li,p{overflow-wrap:anywhere}
p{margin:8px 0}
ul{margin:0;padding-left:20px}
li{white-space:pre-line;margin:4px 0}
code{font:12.5px ui-monospace,monospace}
small,.soft,dt,th{color:var(--soft);font-weight:400}
h2 small{margin-left:6px;font-size:13px}
header p{margin:0 0 14px}
dl{display:grid;grid-template-columns:max-content 1fr;gap:3px 20px;margin:0}
dd{margin:0}
.good{color:var(--good)}.doubtful{color:var(--doubtful)}.bad{color:var(--bad)}
.scroll{overflow-x:auto}
table{border-collapse:collapse}
th,td{padding:2px 20px 2px 0;text-align:left;white-space:nowrap}
.n{text-align:right}
i{font-style:normal}
.cells{display:flex;flex-wrap:wrap;gap:2px}
.cells i{min-width:30px;padding:1px 3px;border-radius:3px;background:var(--look,var(--well));font-size:11px;
line-height:14px;text-align:center}
.layers{width:100%;max-width:max-content}
.layers i{min-width:50px;padding:4px;font-size:12px}
.cells b{margin-left:5px}
.short .cells{flex-wrap:nowrap}
.S,.gradients{--look:var(--teal)}.R,.r,.activations{--look:var(--amber)}.C,.optimizer{--look:var(--violet)}
.weights{--look:var(--blue)}.scratch{--look:var(--grey)}
.S.R,.S.r{--look:linear-gradient(90deg,var(--teal) 50%,var(--amber) 50%)}
.S.C{--look:linear-gradient(90deg,var(--teal) 50%,var(--violet) 50%)}
.R.C,.r.C{--look:linear-gradient(90deg,var(--amber) 50%,var(--violet) 50%)}
.S.R.C,.S.r.C{--look:linear-gradient(90deg,var(--teal) 33%,var(--amber) 33% 67%,var(--violet) 67%)}
.N{--look:none;outline:1px dashed var(--soft);outline-offset:-1px;color:var(--soft)}
.legend{display:flex;flex-wrap:wrap;gap:4px 18px;margin:10px 0 0;font-size:13px}
.legend+.legend{margin-top:4px}
.legend i{display:inline-block;width:16px;height:16px;margin-right:6px;border-radius:3px;vertical-align:-3px;
background:var(--look,var(--well));font:700 11px/16px system-ui,sans-serif;text-align:center;overflow:hidden}
.wide{width:100%;min-width:220px}
.bar{position:relative;display:flex;height:18px;background:var(--well)}
.bar i{flex:none;background:var(--look)}
.bar b{position:absolute;top:-4px;bottom:-4px;width:2px;margin-left:-1px;background:var(--bad)}
.step{height:26px}
.step i{flex:0 1 auto;overflow:hidden;box-shadow:inset -1px 0 var(--page);font-size:12px;line-height:26px;text-align:center}
.work{--look:var(--blue)}.again{--look:var(--amber)}.waiting{--look:var(--grey)}.transfer{--look:var(--teal)}
.memory{--look:var(--violet)}
.limit{--look:linear-gradient(90deg,#0000 7px,var(--bad) 7px 9px,#0000 9px)}
svg{display:block;width:100%;min-width:720px;font-size:10px;text-anchor:middle}
svg text{fill:var(--ink)}
svg .stage{fill:var(--soft);font-size:14px;text-anchor:start}
svg rect{fill:var(--well)}
svg path{fill:var(--look)}
.forward{--look:var(--blue)}.backward{--look:var(--amber)}
.dense .forward{--look:#3d8bff}.dense .backward{--look:#ffae1f}
.dense path{shape-rendering:crispEdges}
.ranks i{--look:hsl(var(--hue) 55% var(--tint));min-width:34px;padding:3px}
.ranks i.next{margin-left:8px}
)css";
}

}  // namespace trainplan::html
