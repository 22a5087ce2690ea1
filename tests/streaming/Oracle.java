// Hadoop's own partitioners and comparator, as an oracle.
//
// A request is a line of hex fields: the number of reducers, NAME=VALUE settings joined by newlines, keys...
// Its reply is three lines: each key's HashPartitioner partition, its KeyFieldBasedPartitioner partition,
// and KeyFieldBasedComparator's <, = or > for every ordered pair of keys.
import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.*;
import java.util.*;
import org.apache.hadoop.io.*;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.lib.*;

public class Oracle {
  public static void main(String[] arguments) throws IOException {
    BufferedReader in = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = in.readLine()) != null; ) {
      List<byte[]> fields = Arrays.stream(line.split(",", -1)).map(HexFormat.of()::parseHex).toList();
      int reducers = Integer.parseInt(new String(fields.get(0), UTF_8));
      JobConf conf = new JobConf(false);
      new String(fields.get(1), UTF_8).lines().map(s -> s.split("=", 2)).forEach(s -> conf.set(s[0], s[1]));
      KeyFieldBasedPartitioner<Text, Text> partitioner = new KeyFieldBasedPartitioner<>();
      KeyFieldBasedComparator<Text, Text> comparator = new KeyFieldBasedComparator<>();
      partitioner.configure(conf);
      comparator.configure(conf);

      StringBuilder hashed = new StringBuilder(), keyed = new StringBuilder(), order = new StringBuilder();
      List<byte[]> written = new ArrayList<>();
      for (byte[] bytes : fields.subList(2, fields.size())) {
        Text key = new Text(bytes);
        hashed.append(new HashPartitioner<Text, Text>().getPartition(key, key, reducers)).append(' ');
        keyed.append(partitioner.getPartition(key, key, reducers)).append(' ');
        ByteArrayOutputStream serialized = new ByteArrayOutputStream();
        key.write(new DataOutputStream(serialized));
        written.add(serialized.toByteArray());
      }
      for (byte[] a : written)
        for (byte[] b : written)
          order.append("<=>".charAt(Integer.signum(comparator.compare(a, 0, a.length, b, 0, b.length)) + 1));
      System.out.println(hashed + "\n" + keyed + "\n" + order);
    }
  }
}
