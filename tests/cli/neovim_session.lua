-- Drives Neovim's own client through an edit, a hover, a completion, a lens and a quick fix. It writes what it saw.
local seen = {}

local function rules_when(is_settled)
  assert(vim.wait(30000, function() return is_settled(vim.diagnostic.get(0)) end, 10), "the findings did not come")
  return vim.tbl_map(function(found) return { found.code or found.user_data.lsp.code, found.lnum, found.col } end,
    vim.diagnostic.get(0))
end

local function ask(method, params)
  params.textDocument = vim.lsp.util.make_text_document_params()
  local _, answer = next(vim.lsp.buf_request_sync(0, "textDocument/" .. method, params, 30000))
  return answer.result
end

local function session()
  seen.opened = rules_when(function(found) return #found == 1 end)
  local place = { line = 3, character = 12 }
  local fix = ask("codeAction", { range = { start = place, ["end"] = place }, context = { diagnostics = {} } })[1]
  seen.fix = fix.title
  vim.lsp.util.apply_workspace_edit(fix.edit, "utf-16")
  rules_when(function(found) return #found == 0 end)
  seen.fixed = vim.api.nvim_buf_get_lines(0, 3, 4, true)[1]
  seen.hover = ask("hover", { position = { line = 2, character = 48 } }).contents.value
  seen.lens = ask("codeLens", {})[1].command.title
  vim.api.nvim_buf_set_lines(0, 3, 4, true, { "  --normalization RMS" })
  seen.typed = rules_when(function(found) return #found == 1 end)
  seen.choices = vim.tbl_map(function(item) return item.label end,
    ask("completion", { position = { line = 3, character = 21 } }).items)
end

local _, fault = pcall(session)
seen.fault = fault
vim.fn.writefile({ vim.json.encode(seen) }, "seen.json")
vim.cmd("qa!")
