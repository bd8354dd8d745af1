"""The lines above and below the panes: the verdict, and the keys that fit. Also the colours."""

from rich.color import parse_rgb_hex
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from bisect_tool.report import phrases
from bisect_tool.search.result import NOBODYS_FAULT, Result
from bisect_tool.text import counted, printable
from bisect_tool.ui.explorer.dialogs import KEYS
from bisect_tool.ui.summary import verdict_line

# What `red` and the other named colours become. Textual's own red is pink, and hard to read on the cursor.
NAMED = ("1a1a1a", "ff6b61", "6fcf7b", "f2c14e", "6ca8ff", "d68cf5", "62d0e8", "e0e0e0")
COLOURS = TerminalTheme((18, 18, 18), (224, 224, 224), [parse_rgb_hex(each) for each in NAMED])


def banner(result: Result) -> Text:
    text = verdict_line(result)
    if result.findings:
        finding = result.findings[0]
        colour = "yellow" if finding.kind in NOBODYS_FAULT else "red"
        kind = f"{phrases.finding_title(finding).capitalize()}. "
        more = f" c goes on to {counted(len(result.causes) - 1, 'more finding')}." if result.causes[1:] else ""
        words = f"{printable(finding.summary, 200)}\n{printable(finding.meaning, 200)}"
        text = Text.assemble(text, "\n", (kind, f"bold {colour}"), words, more)
    else:
        text.append(f"\nChecked: {line}" if (line := phrases.checked_line(result)) else "")
        text.append("".join(f"\n{printable(each, 200)}" for each in phrases.remarks(result)[:1]), "yellow")
    if result.reason:
        text.append(f"\n{printable(' '.join(result.reason.split()), 200)}", "yellow")
    return text


def key_line(width: int) -> Text:
    for need in (4, 3, 2, 1, 0):
        keys = (Text.assemble((key, "bold yellow"), f" {does}") for key, _, does, rank in KEYS if rank <= need)
        if (line := Text("  ").join(keys)).cell_len <= width:
            break
    return line
