import matplotlib
import pytest
from matplotlib import pyplot

matplotlib.use("agg")


@pytest.fixture(params=["matplotlib", "plotly", "bokeh"])
def backend(request):
    return request.param


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")
