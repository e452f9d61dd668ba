//===- ControlFlow.cpp - Branches and loops, known or not -----------------===//

#include "Builder/PackedList.h"
#include "Builder/Parameters.h"
#include "Evaluator.h"
#include "braze/Support/Limits.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace braze;
using namespace braze::rules;
using Objects = std::vector<Object>;

/// A size that is positive exactly where `condition` is true.
static Size toCondition(const Object &condition) {
  if (condition.is<Undefined>())
    return 0;
  if (const auto *choice = condition.get<Choice>()) {
    Size sum = 0;
    for (int64_t i : choice->listLive())
      sum = sum + choice->isChosen(i) * toCondition(choice->options[i]);
    return sum;
  }
  Tensor truth = Scalar(condition.toTensor().to(DType::Bool));
  if (std::optional<Size> size = prim::matchCondition(Emitter::unwrap(truth)))
    return *size + 1;
  return readCount(truth);
}

static void endWith(Emitter &emitter, const Edge &edge) {
  prim::YieldOp::create(emitter, emitter.getLoc(), edge.tensors, edge.sizes);
}

Evaluator::Outcome
Evaluator::speculate(mlir::TypeRange types,
                     function_ref<Objects(ValueRange)> body) {
  Outcome outcome{emitter.makeBlock(types)};
  Speculation speculation;
  emitter.within(*outcome.block, [&] {
    outcome.path.variables = body(outcome.block->getArguments());
  });
  outcome.path.effects = speculation.getEffects();
  outcome.raised = std::exchange(raised, std::nullopt);
  return outcome;
}

bool Evaluator::Outcome::isPoisoned() const {
  return rules::isPoisoned(path.variables) ||
         llvm::any_of(path.effects.containers, [](const auto &change) {
           return rules::isPoisoned(change.second->elements);
         });
}

Objects Evaluator::poison(size_t resultCount, ArrayRef<Outcome> outcomes) {
  for (const Outcome &outcome : outcomes) {
    for (const auto &[container, contents] : outcome.path.effects.containers) {
      Speculation::touch(container);
      container->packed.reset();
      container->elements = {Poison()};
    }
  }
  return Objects(resultCount, Poison());
}

void Evaluator::raiseUnless(Size spared, const Finding &raise) {
  emitter.setLoc(raise.loc);
  emitter.require(prim::Blame::Execution, spared, raise.reason);
}

//===----------------------------------------------------------------------===//
// Branches
//===----------------------------------------------------------------------===//

Objects Evaluator::evaluateIf(aten::IfOp op) {
  Object test = lookUp(op.getCondition());
  auto runSide = [&](bool isThen) {
    // Each side learns which options of a choice lead to it.
    if (const auto *choice = test.get<Choice>())
      for (int64_t i : choice->listLive())
        if (const auto *flag = choice->options[i].get<bool>();
            flag && *flag != isThen)
          emitter.exclusions.emplace_back(choice->tag, i);
    return run(op->getRegion(isThen ? 0 : 1).front(), {});
  };
  if (!test.is<Poison>())
    return branch(toCondition(test), op.getNumResults(), runSide);
  std::array<Outcome, 2> sides{
      speculate({}, [&](ValueRange) { return runSide(true); }),
      speculate({}, [&](ValueRange) { return runSide(false); })};
  return poison(op.getNumResults(), sides);
}

Objects Evaluator::branch(Size condition, size_t resultCount,
                          function_ref<Objects(bool isThen)> runSide) {
  if (isKnownLess(0, condition) || isKnownAtMost(condition, 0))
    return runSide(isKnownLess(0, condition));

  Location loc = emitter.getLoc();
  Join join({Boundary::Kind::Branch, emitter}, resultCount);
  size_t earlierFindings = findings.size();
  std::array<Outcome, 2> sides;
  for (bool isThen : {true, false})
    sides[isThen ? 0 : 1] =
        speculate({}, [&](ValueRange) { return runSide(isThen); });
  if (findings.size() != earlierFindings ||
      llvm::any_of(sides, [](const Outcome &side) {
        return !side.raised && side.isPoisoned();
      }))
    return poison(resultCount, sides);
  emitter.setLoc(loc);
  if (!sides[0].raised && !sides[1].raised)
    return emitIf(condition, sides, join);

  // A side that always raises is a check, and the other then simply runs.
  bool raisesIfTrue = sides[0].raised.has_value();
  raiseUnless(raisesIfTrue ? -condition : condition - 1,
              *sides[raisesIfTrue ? 0 : 1].raised);
  return adopt(sides[raisesIfTrue ? 1 : 0]);
}

Objects Evaluator::adopt(Outcome &outcome) {
  emitter.getInsertionBlock()->getOperations().splice(
      emitter.getInsertionPoint(), outcome.block->getOperations());
  Speculation::replay(outcome.path.effects);
  raised = outcome.raised;
  return outcome.path.variables;
}

Objects Evaluator::emitIf(Size condition, std::array<Outcome, 2> &sides,
                          Join &join) {
  join.widen({&sides[0].path, &sides[1].path});
  for (const Outcome &side : sides)
    emitter.within(*side.block,
                   [&] { endWith(emitter, join.pack(side.path)); });

  auto [symbols, types] = join.declare();
  auto op =
      prim::IfOp::create(emitter, emitter.getLoc(), types, condition, symbols);
  for (auto [side, region] : llvm::zip(sides, op->getRegions()))
    region.push_back(side.block.release());
  return join.unpack({op.getResults()});
}

//===----------------------------------------------------------------------===//
// Loops
//===----------------------------------------------------------------------===//

/// Whether to try emitting the rest of a loop as a `prim.loop`, when its next
/// iteration could be unrolled instead. The attempt fails if the body indexes a
/// list or its types still change, so it is repeated at powers of 2.
static bool isWorthKeeping(int64_t step, Size limit) {
  constexpr int64_t mostUnrolled = 32, firstTryOfWhile = 8;
  if (isKnownAtMost(limit, mostUnrolled))
    return false;
  bool isWhile = limit == INT64_MAX;
  return (step & (step - 1)) == 0 && (!isWhile || step >= firstTryOfWhile);
}

Objects Evaluator::evaluateLoop(aten::LoopOp op) {
  Objects state =
      braze::join({lookUp(op.getCondition())}, lookUp(op.getInits()));
  Object bound = lookUp(op.getLimit()).mergeNumbers();
  // Further iterations would only find the same faults again.
  constexpr size_t mostFindings = 16;
  size_t enoughFindings = findings.size() + mostFindings;
  for (int64_t step = 0; !raised && !excess && findings.size() < enoughFindings;
       ++step) {
    if (isPoisoned({bound, state[0]})) {
      return poison(op.getNumResults(), speculate({}, [&](ValueRange) {
                      return run(op.getBody().front(),
                                 Objects(state.size(), Poison()));
                    }));
    }
    expect(Parameter<Size>::accepts(bound), "a loop's limit is {}",
           bound.str());
    Size limit = Parameter<Size>::from(bound),
         condition = toCondition(state[0]);
    if (isKnownAtMost(condition, 0) || isKnownAtMost(limit, step))
      return {state.begin() + 1, state.end()};

    emitter.setLoc(op.getLoc());
    state[0] = condition;
    if (!isKnownLess(0, condition) || !isKnownLess(step, limit))
      return emitLoop(op, step, limit, state, /*isNeeded=*/true);
    if (isWorthKeeping(step, limit)) {
      size_t earlierFindings = findings.size();
      Objects results;
      attempt(op.getLoc(), "prim::Loop", [&] {
        results = emitLoop(op, step, limit, state, /*isNeeded=*/false);
      });
      if (findings.size() == earlierFindings)
        return raised ? poison(op.getNumResults(), {}) : results;
      if (step >= limits::unrolledIterations)
        excessive("it must be unrolled, and runs more often than the limit "
                  "of {} times",
                  limits::unrolledIterations);
      findings.erase(findings.begin() + int64_t(earlierFindings),
                     findings.end());
    }
    state[0] = step;
    state = run(op.getBody().front(), state);
  }
  return poison(op.getNumResults(), {});
}

/// Finds the induction variables: the symbols that change by a fixed step in
/// each of `count` iterations, so that their final values are known. A list's
/// length is the usual case.
static void solveSymbols(ArrayRef<Size> symbols, const Edge &entry,
                         const Edge &back, Size count, const Boundary &boundary,
                         Arrival &exit) {
  for (auto [symbol, start, next] :
       llvm::zip(symbols, entry.sizes, back.sizes)) {
    Size step = next - symbol;
    if (boundary.isInvariant(step) &&
        (step.isKnownNonNegative() || !symbol.isKnownNonNegative())) {
      exit.symbols.push_back(symbol);
      exit.known.push_back(start + step * count);
    }
  }
}

/// Whether a loop that gave `results` and had `effects` is known to leave a
/// list that is too long. Such a loop need not run to be refused.
static bool leavesLongList(Objects results,
                           const Speculation::Effects &effects) {
  for (const auto &[container, contents] : effects.containers)
    results.emplace_back(container);
  return llvm::any_of(results, [](const Object &object) {
    const PackedList *list = object.getPacked();
    return list && isKnownLess(limits::packedListLength, list->getLength());
  });
}

Objects Evaluator::emitLoop(aten::LoopOp op, int64_t first, Size limit,
                            const Objects &state, bool isNeeded) {
  constexpr int64_t mostPeeled = 4;
  size_t earlierFindings = findings.size();
  llvm::SaveAndRestore unrolls(canUnroll, !isNeeded);
  Boundary boundary(Boundary::Kind::Loop, emitter);
  Size counter = emitter.makeUnknown("t");
  Join join(boundary, state.size());
  Path entry{state};
  join.widen({&entry});

  // Iterate to a fixed point: assume that no variable changes, and widen the
  // join until the body agrees with it. The blocks of earlier attempts stay
  // alive, because the join refers to their values.
  Outcome body;
  std::vector<std::unique_ptr<Block>> attempts;
  Size condition;
  do {
    attempts.push_back(std::move(body.block));
    if (!isNeeded && first < mostPeeled && join.hasChoice())
      unsupported("the kinds of its variables have not settled");
    body = speculate(join.declare().second, [&](ValueRange arguments) {
      Objects carried = join.unpack({arguments, /*isInsideLoop=*/true});
      condition = *carried[0].get<Size>();
      carried[0] = counter;
      Objects next = run(op.getBody().front(), carried);
      if (!raised && !isPoisoned(next))
        next[0] = toCondition(next[0]);
      return next;
    });
    emitter.setLoc(op.getLoc());
    bool hasFailed = findings.size() != earlierFindings;
    if (!hasFailed && body.raised) {
      raiseUnless(max(-*state[0].get<Size>(), first - limit), *body.raised);
      return {state.begin() + 1, state.end()};
    }
    if (hasFailed || body.isPoisoned() || isPoisoned(state))
      return poison(op.getNumResults(),
                    ArrayRef(body).take_front(isNeeded || !hasFailed));
  } while (join.widen({&entry, &body.path}));

  Edge back;
  emitter.within(*body.block, [&] {
    back = join.pack(body.path);
    endWith(emitter, {back.tensors, braze::join(back.sizes, {counter + 1})});
  });
  Edge start = join.pack(entry);
  auto [symbols, types] = join.declare();
  auto loop = prim::LoopOp::create(
      emitter, emitter.getLoc(), types,
      limit == INT64_MAX ? condition : min(min(condition, 1), limit - counter),
      braze::join(symbols, {counter}), braze::join(start.sizes, {first}),
      start.tensors);
  loop.getBody().push_back(body.block.release());

  Arrival exit{loop.getResults()};
  if (limit != INT64_MAX && isKnownLess(0, condition))
    solveSymbols(symbols, start, back, max(limit - first, 0), boundary, exit);
  Objects results = join.unpack(exit);
  // A loop inside other control flow may never run.
  if (!excess && !Speculation::isActive() &&
      leavesLongList(results, body.path.effects))
    excess = {op.getLoc(), "prim::Loop", RuleError::Kind::Excess,
              PackedList::describeExcess()};
  return {results.begin() + 1, results.end()};
}
