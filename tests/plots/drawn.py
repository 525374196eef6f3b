"""Read back what a figure shows, in the same terms for every backend."""

import html
import re

import numpy as np
from bokeh.models import PlainText
from matplotlib.cbook import is_math_text

AWKWARD = ["$x$", "<b>", "a_b & c", "Zürich σ", "$$y$$", r"\(z\)", "&lt;"]


def _xy(pc, artist):
    if pc.backend == "bokeh":
        return np.c_[artist.data_source.data["x"], artist.data_source.data["y"]]
    if pc.backend == "plotly":
        return np.c_[artist.x, artist.y]
    return artist.get_xydata() if hasattr(artist, "get_xydata") else artist.get_offsets().data


def groups(pc, name):
    return [_xy(pc, artist) for artist in pc.get_viz(name)]


def points(pc, name):
    """A visual's (x, y), ordered by y and then x."""
    xy = np.vstack(groups(pc, name))
    return xy[np.lexsort(xy.T)]


def segments(pc, name):
    """A visual's (x0, y0, x1, y1), ordered by y0."""
    ends = np.vstack(groups(pc, name)).reshape(-1, 6)[:, :4]
    return ends[np.argsort(ends[:, 1], kind="stable")]


def looks(pc, name):
    """The marker, colour and size of each of a visual's groups."""
    if pc.backend == "bokeh":
        return [(a.glyph.marker, a.glyph.fill_color, a.glyph.size) for a in pc.get_viz(name)]
    if pc.backend == "plotly":
        return [(a.marker.symbol, a.marker.color, a.marker.size) for a in pc.get_viz(name)]
    return [
        (a.get_paths()[0].vertices.tobytes(), tuple(a.get_facecolor()[0]), a.get_sizes()[0] ** 0.5)
        for a in pc.get_viz(name)
    ]


def _as_read(pc, text):
    """The text that a reader sees. Fails on what the backend would take for markup."""
    if pc.backend == "bokeh":
        assert isinstance(text, PlainText)
        return text.text
    if pc.backend == "plotly":
        assert not re.search("[<>$]", text)
        return html.unescape(text)
    assert not is_math_text(text.get_text())
    return text.get_text().replace(r"\$", "$")


def ticks(pc, which, **panel):
    """Tick positions by label."""
    target = pc.get_viz("plot", **panel)
    if pc.backend == "bokeh":
        pairs = getattr(target, f"{which}axis")[0].major_label_overrides.items()
    elif pc.backend == "plotly":
        axis = next(getattr(target, f"select_{which}axes")())
        pairs = zip(axis.tickvals, axis.ticktext, strict=True)
    else:
        axis = getattr(target, f"{which}axis")
        pairs = zip(axis.get_ticklocs(), axis.get_ticklabels(), strict=True)
    return {_as_read(pc, label): at for at, label in pairs}


def limits(pc, which, **panel):
    target = pc.get_viz("plot", **panel)
    if pc.backend == "bokeh":
        span = getattr(target, f"{which}_range")
        return span.start, span.end
    if pc.backend == "plotly":
        axis = next(getattr(target, f"select_{which}axes")())
        return tuple(10**end if axis.type == "log" else end for end in axis.range)
    return getattr(target, f"get_{which}lim")()


def texts(pc, name):
    artists = pc.get_viz(name)
    if pc.backend == "bokeh":
        return [str(artist.data_source.data["text"][0]) for artist in artists]
    return [_as_read(pc, a.text[0] if pc.backend == "plotly" else a) for a in artists]


def legend(pc):
    (key,) = pc.get_viz("verdict_legend")
    if pc.backend == "bokeh":
        return [item.label.value.lstrip("| ") for item in key.items]
    if pc.backend == "plotly":
        return [trace.name for trace in pc.get_viz("figure").data if trace.legend == "legend4"]
    return [text.get_text() for text in key.get_texts()]


def shades(pc):
    (artist,) = pc.get_viz("heatmap")
    if pc.backend == "bokeh":
        return artist.data_source.data["image"][0]
    return artist.z if pc.backend == "plotly" else artist.get_array().filled(np.nan)


def color_bar(pc):
    """Shades by label."""
    (artist,) = pc.get_viz("heatmap")
    if pc.backend == "bokeh":
        pairs = pc.get_viz("plot").right[0].major_label_overrides.items()
    elif pc.backend == "plotly":
        pairs = zip(artist.colorbar.tickvals, artist.colorbar.ticktext, strict=True)
    else:
        pairs = zip(artist.colorbar.get_ticks(), artist.colorbar.ax.get_yticklabels(), strict=True)
    return {_as_read(pc, label): at for at, label in pairs}
