import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.File;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import java.util.stream.StreamSupport;
import org.apache.beam.runners.direct.DirectOptions;
import org.apache.beam.runners.direct.DirectRunner;
import org.apache.beam.sdk.Pipeline;
import org.apache.beam.sdk.coders.KvCoder;
import org.apache.beam.sdk.coders.StringUtf8Coder;
import org.apache.beam.sdk.coders.VarLongCoder;
import org.apache.beam.sdk.options.PipelineOptionsFactory;
import org.apache.beam.sdk.testing.TestStream;
import org.apache.beam.sdk.transforms.*;
import org.apache.beam.sdk.transforms.windowing.*;
import org.apache.beam.sdk.values.KV;
import org.apache.beam.sdk.values.PCollection;
import org.apache.beam.sdk.values.TimestampedValue;
import org.joda.time.Duration;
import org.joda.time.Instant;

/**
 * Runs the cases of cases.py on Beam's direct runner, each in a pipeline of its own.
 *
 * <p>Usage: Oracle CASES ANSWERS. Both files are JSON arrays. An answer has the panes of each step,
 * and how many elements were dropped because their window's trigger had finished.
 */
public class Oracle {
  /**
   * The key of the element that is sent before each step. A TestStream lets the pipeline go quiet
   * between two events, so a pane comes from the step whose marker was seen last.
   */
  private static final String MARKER = "";

  /** The running case's panes, by step. Its pipeline has one thread. */
  private static volatile List<List<Map<String, Object>>> steps;

  public static void main(String[] args) throws IOException {
    var json = new ObjectMapper();
    var answers = new ArrayList<Object>();
    for (JsonNode spec : json.readTree(new File(args[0]))) {
      try {
        answers.add(run(spec));
      } catch (RuntimeException failure) {
        throw new IllegalStateException("Beam failed on " + spec, failure);
      }
    }
    json.writeValue(new File(args[1]), answers);
  }

  private static Map<String, Object> run(JsonNode spec) {
    var options = PipelineOptionsFactory.as(DirectOptions.class);
    options.setRunner(DirectRunner.class);
    options.setTargetParallelism(1);
    options.setEnforceImmutability(false);
    options.setEnforceEncodability(false);
    var pipeline = Pipeline.create(options);
    PCollection<KV<String, Long>> windowed =
        pipeline
            .apply(stream(spec.get("transcript")))
            .apply(ParDo.of(new CountSteps()))
            .apply(strategy(spec));
    if (spec.has("combine")) {
      windowed.apply(Sum.longsPerKey()).apply(ParDo.of(new RecordPanes<>()));
    } else {
      windowed.apply(GroupByKey.create()).apply(ParDo.of(new RecordPanes<>()));
    }
    steps = new ArrayList<>();
    long droppedClosed = 0;
    for (var counter : pipeline.run().metrics().allMetrics().getCounters()) {
      if (counter.getName().getName().equalsIgnoreCase("DroppedDueToClosedWindow")) {
        droppedClosed += counter.getCommitted();
      }
    }
    return Map.of("steps", steps, "dropped_closed", droppedClosed);
  }

  private static TestStream<KV<String, Long>> stream(JsonNode transcript) {
    // The direct runner's clock starts at the least timestamp, and a case's at 0.
    var stream =
        TestStream.create(KvCoder.of(StringUtf8Coder.of(), VarLongCoder.of()))
            .advanceProcessingTime(new Duration(BoundedWindow.TIMESTAMP_MIN_VALUE, Instant.EPOCH));
    for (JsonNode step : transcript) {
      stream = stream.addElements(KV.of(MARKER, 0L));
      if (step.has("input")) {
        var element = step.get("input").get(0);
        var value = KV.of(element.get("key").asText(), element.get("value").asLong());
        stream = stream.addElements(TimestampedValue.of(value, instant(element.get("ts"))));
      } else if (step.has("clock")) {
        stream = stream.advanceProcessingTime(millis(step.get("clock")));
      } else if (step.get("watermark").isNumber()) {
        stream = stream.advanceWatermarkTo(instant(step.get("watermark")));
      }
    }
    // The last step is always `watermark: end`.
    return stream.advanceWatermarkToInfinity();
  }

  private static Window<KV<String, Long>> strategy(JsonNode spec) {
    var combiner =
        switch (spec.get("timestamp_combiner").asText()) {
          case "OUTPUT_AT_EARLIEST" -> TimestampCombiner.EARLIEST;
          case "OUTPUT_AT_LATEST" -> TimestampCombiner.LATEST;
          default -> TimestampCombiner.END_OF_WINDOW;
        };
    var window =
        Window.<KV<String, Long>>into(windows(spec.get("window_fn")))
            .triggering(trigger(spec.get("trigger_fn")))
            .withTimestampCombiner(combiner)
            .withOnTimeBehavior(
                Window.OnTimeBehavior.valueOf(spec.get("on_time_behavior").asText()))
            .withAllowedLateness(
                millis(spec.get("allowed_lateness")),
                Window.ClosingBehavior.valueOf(spec.get("closing_behavior").asText()));
    return spec.get("accumulation_mode").asText().equals("accumulating")
        ? window.accumulatingFiredPanes()
        : window.discardingFiredPanes();
  }

  private static WindowFn<Object, ?> windows(JsonNode call) {
    JsonNode args = call.get("args");
    return switch (call.get("name").asText()) {
      case "GlobalWindows" -> new GlobalWindows();
      case "FixedWindows" -> FixedWindows.of(millis(args.get(0))).withOffset(millis(args.get(1)));
      case "SlidingWindows" ->
          SlidingWindows.of(millis(args.get(0)))
              .every(millis(args.get(1)))
              .withOffset(millis(args.get(2)));
      case "Sessions" -> Sessions.withGapDuration(millis(args.get(0)));
      default -> throw new IllegalArgumentException("unknown windows " + call);
    };
  }

  private static Trigger trigger(JsonNode call) {
    JsonNode args = call.get("args");
    return switch (call.get("name").asText()) {
      case "Default" -> DefaultTrigger.of();
      case "Never" -> Never.ever();
      case "AfterCount" -> AfterPane.elementCountAtLeast(args.get(0).asInt());
      case "AfterProcessingTime" -> {
        var delayed = AfterProcessingTime.pastFirstElementInPane().plusDelayOf(millis(args.get(0)));
        yield args.has(1) ? delayed.alignedTo(millis(args.get(1)), instant(args.get(2))) : delayed;
      }
      case "AfterWatermark" -> afterWatermark(call.path("phases"));
      case "Repeatedly" -> Repeatedly.forever(trigger(args.get(0)));
      case "AfterAny" -> AfterFirst.of(triggers(args));
      case "AfterAll" -> AfterAll.of(triggers(args));
      case "AfterEach" -> AfterEach.inOrder(triggers(args));
      case "OrFinally" -> trigger(args.get(0)).orFinally(once(args.get(1)));
      default -> throw new IllegalArgumentException("unknown trigger " + call);
    };
  }

  private static Trigger afterWatermark(JsonNode phases) {
    var onTime = AfterWatermark.pastEndOfWindow();
    if (!phases.has("early")) {
      return phases.has("late") ? onTime.withLateFirings(once(phases.get("late"))) : onTime;
    }
    var early = onTime.withEarlyFirings(once(phases.get("early")));
    return phases.has("late") ? early.withLateFirings(once(phases.get("late"))) : early;
  }

  private static Trigger.OnceTrigger once(JsonNode call) {
    return (Trigger.OnceTrigger) trigger(call);
  }

  private static List<Trigger> triggers(JsonNode calls) {
    return IntStream.range(0, calls.size()).mapToObj(index -> trigger(calls.get(index))).toList();
  }

  private static Duration millis(JsonNode number) {
    return Duration.millis(number.asLong());
  }

  private static Instant instant(JsonNode number) {
    return new Instant(number.asLong());
  }

  private static class CountSteps extends DoFn<KV<String, Long>, KV<String, Long>> {
    @ProcessElement
    public void process(ProcessContext context) {
      if (context.element().getKey().equals(MARKER)) {
        steps.add(new ArrayList<>());
      } else {
        context.output(context.element());
      }
    }
  }

  private static class RecordPanes<V> extends DoFn<KV<String, V>, Void> {
    @ProcessElement
    public void process(ProcessContext context, BoundedWindow window) {
      var pane = new HashMap<String, Object>();
      pane.put("key", context.element().getKey());
      if (context.element().getValue() instanceof Iterable<?> values) {
        pane.put("values", StreamSupport.stream(values.spliterator(), false).sorted().toList());
      } else {
        pane.put("value", context.element().getValue());
      }
      Instant start =
          window instanceof IntervalWindow span ? span.start() : BoundedWindow.TIMESTAMP_MIN_VALUE;
      pane.put("window", List.of(start.getMillis(), window.maxTimestamp().getMillis()));
      pane.put("timestamp", context.timestamp().getMillis());
      pane.put("timing", context.pane().getTiming().name());
      pane.put("index", context.pane().getIndex());
      pane.put("nonspeculative_index", context.pane().getNonSpeculativeIndex());
      pane.put("first", context.pane().isFirst());
      pane.put("final", context.pane().isLast());
      steps.get(steps.size() - 1).add(pane);
    }
  }
}
