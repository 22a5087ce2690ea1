import java.io.File;
import java.io.IOException;
import java.util.StringTokenizer;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.DoubleWritable;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.Partitioner;
import org.apache.hadoop.mapreduce.Reducer;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.map.TokenCounterMapper;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.mapreduce.lib.reduce.IntSumReducer;

/** The jobs in Java on Hadoop's local runner, with two tasks at a time. Arguments: JOB INPUT OUTPUT. */
public class OnHadoop {
  static final int CORES = 2;
  static final int KEY_SIZE = 10;

  /** Emits "a TAB b", and the marginal's key "a TAB", which sorts first. */
  public static class EmitPairs extends Mapper<Object, Text, Text, IntWritable> {
    final Text key = new Text();
    final IntWritable one = new IntWritable(1);

    @Override
    public void map(Object offset, Text line, Context context) throws IOException, InterruptedException {
      StringTokenizer words = new StringTokenizer(line.toString());
      String left = words.hasMoreTokens() ? words.nextToken() + "\t" : null;
      while (words.hasMoreTokens()) {
        String word = words.nextToken();
        key.set(left + word);
        context.write(key, one);
        key.set(left);
        context.write(key, one);
        left = word + "\t";
      }
    }
  }

  public static class ByFirstWord extends Partitioner<Text, IntWritable> {
    @Override
    public int getPartition(Text key, IntWritable count, int reducers) {
      byte[] bytes = key.getBytes();
      int hash = 0;
      for (int at = 0; bytes[at] != '\t'; at++) hash = 31 * hash + bytes[at];
      return Math.floorMod(hash, reducers);
    }
  }

  public static class Divide extends Reducer<Text, IntWritable, Text, DoubleWritable> {
    final DoubleWritable frequency = new DoubleWritable();
    double marginal;

    @Override
    public void reduce(Text key, Iterable<IntWritable> counts, Context context)
        throws IOException, InterruptedException {
      long total = 0;
      for (IntWritable count : counts) total += count.get();
      if (key.getBytes()[key.getLength() - 1] == '\t') {
        marginal = total;
      } else {
        frequency.set(total / marginal);
        context.write(key, frequency);
      }
    }
  }

  public static class SplitRecords extends Mapper<Object, Text, Text, Text> {
    final Text key = new Text();
    final Text rest = new Text();

    @Override
    public void map(Object offset, Text line, Context context) throws IOException, InterruptedException {
      key.set(line.getBytes(), 0, KEY_SIZE);
      rest.set(line.getBytes(), KEY_SIZE, line.getLength() - KEY_SIZE);
      context.write(key, rest);
    }
  }

  /** Knows that the keys are uniform hexadecimal, and so is spared a sampling pass. */
  public static class ByFirstDigit extends Partitioner<Text, Text> {
    @Override
    public int getPartition(Text key, Text rest, int reducers) {
      return Character.digit(key.getBytes()[0], 16) * reducers / 16;
    }
  }

  public static void main(String[] arguments) throws Exception {
    String name = arguments[0];
    int maps = name.equals("sort") ? 2 * CORES : CORES; // so that each fits its sort buffer
    Configuration settings = new Configuration();
    settings.setLong("fs.local.block.size", new File(arguments[1]).length() / maps + 1);
    settings.setInt("mapreduce.task.io.sort.mb", 400);
    settings.setInt("mapreduce.local.map.tasks.maximum", CORES);
    settings.setInt("mapreduce.local.reduce.tasks.maximum", CORES);
    settings.setInt("mapreduce.client.completion.pollinterval", 20);

    Job job = Job.getInstance(settings);
    FileInputFormat.addInputPath(job, new Path(arguments[1]));
    FileOutputFormat.setOutputPath(job, new Path(arguments[2]));
    job.setNumReduceTasks(CORES);
    job.setMapOutputKeyClass(Text.class);
    if (name.equals("sort")) {
      job.setMapperClass(SplitRecords.class);
      job.setMapOutputValueClass(Text.class);
      job.setPartitionerClass(ByFirstDigit.class);
    } else {
      boolean pairs = name.equals("pairs");
      job.setMapperClass(pairs ? EmitPairs.class : TokenCounterMapper.class);
      job.setMapOutputValueClass(IntWritable.class);
      job.setCombinerClass(IntSumReducer.class);
      job.setReducerClass(pairs ? Divide.class : IntSumReducer.class);
      if (pairs) job.setPartitionerClass(ByFirstWord.class);
    }
    System.exit(job.waitForCompletion(false) ? 0 : 1);
  }
}
