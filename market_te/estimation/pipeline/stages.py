"""The stages of one window's estimate, split into blocks of targets and run on an executor.

Each task is a pure function of one block, and the blocks depend only on the number of tickers. So
the result does not depend on where a task runs, or on how often.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from market_te.core.array_types import BoolArray, FloatArray, IntArray
from market_te.estimation.autoregression.fitting import fit_restricted_models
from market_te.estimation.autoregression.model import AutoregressiveModel
from market_te.estimation.conditioning.factor_refit import (
    measure_contamination,
    needs_factor_refit,
    remove_parent_effects,
)
from market_te.estimation.conditioning.given import (
    screen_given_market,
    screen_given_tickers,
)
from market_te.estimation.conditioning.mediation import find_mediators, find_twins
from market_te.estimation.conditioning.parent_selection import screen_given_parents
from market_te.estimation.interface import (
    MAX_SMALL_UNIVERSE_SIZE,
    ConditioningSet,
    EstimationInput,
    PairwiseMatrices,
)
from market_te.estimation.learners.edge_models import EdgeEstimates, RefitRequest, fit_edge_models
from market_te.estimation.learners.interactions import InteractionTests, find_interactions
from market_te.estimation.screening.conditional_screening import ScreeningResult
from market_te.estimation.screening.hypotheses import SelectedTests
from market_te.estimation.screening.source_panel import (
    SourcePanel,
    SourceSeries,
    extract_source_series,
)
from market_te.estimation.shrinkage.empirical_bayes import (
    EmpiricalBayesPrior,
    compute_innovation_correlations,
    sample_statistics,
)
from market_te.estimation.shrinkage.posterior import PairEstimates, compute_posterior
from market_te.execution.executor import Executor, TaskHandle

# A block's tickers share their models. Four blocks keep the default number of workers busy. With 32
# targets to a block, reading the sources is a small part of its screening.
_BLOCK_COUNT, _MAX_BLOCK_SIZE = 4, 32

type _Models = list[AutoregressiveModel]
type _SourceHandles = Sequence[TaskHandle[list[SourceSeries]]]
type _ScreeningTask = Callable[[_Models, SourcePanel], ScreeningResult]
type _BlockTask[Result] = Callable[[_Models, SourcePanel, ScreeningResult], Result]


def partition_targets(target_count: int) -> list[slice]:
    """Split `target_count` targets into the blocks that one task handles."""
    size = min(-(-target_count // _BLOCK_COUNT), _MAX_BLOCK_SIZE)
    return [slice(start, start + size) for start in range(0, target_count, size)]


@dataclass(frozen=True)
class GraphInputs:
    """What the tasks of one graph read. The data behind a handle stays on its worker.

    Attributes:
        executor: Runs the tasks.
        pair_mask: [source, target], true for the pairs to estimate.
        blocks: The targets of each block.
        models: By block, the targets' autoregressive models.
        panel: All series as sources.
    """

    executor: Executor
    pair_mask: BoolArray
    blocks: Sequence[slice]
    models: Sequence[TaskHandle[_Models]]
    panel: TaskHandle[SourcePanel]

    def screen_blocks(self, build_task: Callable[[slice], _ScreeningTask]) -> ScreenedGraph:
        """Submit the screening task that `build_task` returns for each block."""
        screenings = [
            self.executor.submit(build_task(block), models, self.panel)
            for block, models in zip(self.blocks, self.models, strict=True)
        ]
        return ScreenedGraph(self, screenings)


@dataclass(frozen=True)
class ScreenedGraph:
    """All pairs under one conditioning set: their `inputs`, and by block their `screenings`."""

    inputs: GraphInputs
    screenings: Sequence[TaskHandle[ScreeningResult]]

    def estimate_pairs(self, is_direct: bool = False) -> PairEstimates:
        """Fit the empirical Bayes prior, and apply it.

        A graph that `is_direct` has no structured component, because that is due to the factors.
        """
        pair_mask, executor, correlations = self.inputs.pair_mask, self.inputs.executor, None
        if not is_direct and pair_mask.shape[1] > MAX_SMALL_UNIVERSE_SIZE:
            task = executor.submit(compute_innovation_correlations, self.inputs.panel)
            [correlations] = executor.gather([task])
        samples = self.map_blocks(
            lambda block: partial(sample_statistics, block.start, pair_mask[:, block])
        )
        prior = EmpiricalBayesPrior.fit(samples, correlations, is_direct)
        by_block = self.map_blocks(
            lambda block: partial(
                compute_posterior, prior.select_targets(block), pair_mask[:, block]
            )
        )
        return PairEstimates.from_blocks(by_block)

    def find_interactions(self) -> InteractionTests:
        """Test each pair for two source lags that act only as a product."""
        pair_mask = self.inputs.pair_mask
        by_block = self.map_blocks(lambda block: partial(find_interactions, pair_mask[:, block]))
        p_value = np.hstack([tests.p_value for tests in by_block])
        return InteractionTests(p_value, np.hstack([tests.lags for tests in by_block]))

    def refit_edges(self, request: RefitRequest) -> EdgeEstimates:
        """Fit a model to each pair of `request`. Values are ordered as `matrix[request.pairs]`."""
        by_block = self.map_blocks(lambda block: partial(fit_edge_models, request[:, block]))
        matrices = np.empty((3, *request.pairs.shape))
        for block, edges in zip(self.inputs.blocks, by_block, strict=True):
            values = edges.te, edges.baseline_entropy, edges.standard_error
            matrices[:, :, block][:, request.pairs[:, block]] = values
        return EdgeEstimates(*matrices[:, request.pairs])

    def find_mediators(
        self,
        pairwise_inputs: GraphInputs,
        indirect_pairs: BoolArray,
        best_tests: SelectedTests,
        direct_edges: BoolArray,
    ) -> IntArray:
        """Attribute pairwise edges to the conditioning series of this graph, the direct one.

        Args:
            pairwise_inputs: Those of the graph in which `best_tests` were selected.
            indirect_pairs: [source, target], true for the pairs to attribute.
            best_tests: [source, target], each pair's best pairwise test.
            direct_edges: [source, target], true for the series that may be named as a mediator.

        Returns:
            [source, target], a series' index, MARKET_INDEX or NO_TICKER_INDEX.
        """
        by_block = ScreenedGraph(pairwise_inputs, self.screenings).map_blocks(
            lambda block: partial(
                find_mediators,
                indirect_pairs[:, block],
                best_tests[:, block],
                direct_edges[:, block],
            )
        )
        return np.hstack(by_block)

    def find_twins(self) -> IntArray:
        """Return [source, target]: the index of the source's near copy, or NO_TICKER_INDEX."""
        executor, task = self.inputs.executor, partial(find_twins, len(self.inputs.pair_mask))
        handles = [executor.submit(task, screening) for screening in self.screenings]
        return np.hstack(executor.gather(handles))

    def release_spectra(self) -> None:
        """Free the panel's cached spectra on every worker, for the next graph to use the memory."""
        self.map_blocks(lambda _: _release_spectra)

    def submit_blocks[Result](
        self, build_task: Callable[[slice], _BlockTask[Result]]
    ) -> list[TaskHandle[Result]]:
        """Submit `build_task(block)` on each block's models, the panel and its screening."""
        inputs = self.inputs
        per_block = zip(inputs.blocks, inputs.models, self.screenings, strict=True)
        return [
            inputs.executor.submit(build_task(block), models, inputs.panel, screening)
            for block, models, screening in per_block
        ]

    def map_blocks[Result](self, build_task: Callable[[slice], _BlockTask[Result]]) -> list[Result]:
        """Run `submit_blocks(build_task)` and wait for the results."""
        return self.inputs.executor.gather(self.submit_blocks(build_task))


def _release_spectra(models: _Models, panel: SourcePanel, screening: ScreeningResult) -> None:
    panel.release_spectra()


class ScreeningPipeline:
    """Fits each series' autoregressive model at once, and screens a graph when it is requested."""

    def __init__(self, inputs: EstimationInput, executor: Executor) -> None:
        self._inputs, self._executor = inputs, executor
        self._blocks = partition_targets(inputs.pair_mask.shape[1])
        first_target = inputs.first_target_index
        self._target_models = self._submit_fits(inputs.values[first_target:])
        other_models = self._submit_fits(inputs.values[:first_target]) if first_target else []
        self._other_series = self._submit_extraction(other_models)
        self._target_series = self._submit_extraction(self._target_models)

    def gather_target_models(self) -> list[AutoregressiveModel]:
        """Wait for the targets' models, and return them in the targets' order."""
        return [model for block in self._executor.gather(self._target_models) for model in block]

    def screen_pairwise(self) -> ScreenedGraph:
        """Screen all pairs, conditioned on the input's `given`."""
        given = self._inputs.given
        if given == "market":
            direct = self.direct_graph
            return ScreenedGraph(direct.inputs, direct.submit_blocks(lambda _: screen_given_market))
        inputs = self._build_inputs(given, self._target_series)
        return inputs.screen_blocks(
            lambda block: partial(screen_given_tickers, given, self._get_series_index(block))
        )

    @cached_property
    def direct_graph(self) -> ScreenedGraph:
        """All pairs, conditioned on the factors and on each target's other parents."""
        graph = self._screen_direct(self._target_series)
        contamination = graph.map_blocks(
            lambda block: partial(measure_contamination, self._get_series_index(block))
        )
        if needs_factor_refit(contamination):
            return self._screen_direct(graph.submit_blocks(lambda _: remove_parent_effects))
        return graph

    def _screen_direct(self, target_series: _SourceHandles) -> ScreenedGraph:
        return self._build_inputs("market", target_series).screen_blocks(
            lambda block: partial(screen_given_parents, self._get_series_index(block))
        )

    def _submit_fits(self, values: FloatArray) -> list[TaskHandle[_Models]]:
        inputs = self._inputs
        options = inputs.phase, inputs.method, inputs.is_memory_bound
        return [
            self._executor.submit(partial(fit_restricted_models, values[block], *options))
            for block in self._blocks
        ]

    def _submit_extraction(self, models: Sequence[TaskHandle[_Models]]) -> _SourceHandles:
        return [self._executor.submit(extract_source_series, block) for block in models]

    def _get_series_index(self, block: slice) -> int:
        """Return the index of a block's first target among all the series."""
        return self._inputs.first_target_index + block.start

    def _build_inputs(self, given: ConditioningSet, target_series: _SourceHandles) -> GraphInputs:
        build_panel = partial(SourcePanel, given, self._inputs.method)
        panel = self._executor.broadcast(build_panel, *self._other_series, *target_series)
        return GraphInputs(
            self._executor, self._inputs.pair_mask, self._blocks, self._target_models, panel
        )


@dataclass(frozen=True)
class ScreeningSnapshot:
    """The pairwise graph after stage one, gathered into this process.

    Attributes:
        matrices: [series, target], with no pair modelled.
        target_models: Each target's autoregressive model.
        panel: All series as sources.
    """

    matrices: PairwiseMatrices
    target_models: Sequence[AutoregressiveModel]
    panel: SourcePanel


def screen_without_models(inputs: EstimationInput, executor: Executor) -> ScreeningSnapshot:
    """Run stage one alone on the window `inputs`, using `executor`. The baselines start from it."""
    pipeline = ScreeningPipeline(inputs, executor)
    graph = pipeline.screen_pairwise()
    matrices = graph.estimate_pairs().to_matrices(np.zeros_like(inputs.pair_mask))
    [panel] = executor.gather([graph.inputs.panel])
    return ScreeningSnapshot(matrices, pipeline.gather_target_models(), panel)
