import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.*;
import java.util.*;
import javax.jms.*;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.ActiveMQSession;
import org.apache.activemq.advisory.AdvisorySupport;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.command.DestinationInfo;

/** ActiveMQ's own JMS client, for the tests: each line in is a JSON request, and gets one line out. */
@SuppressWarnings("unchecked")
public final class JmsDriver {
    private static final int MESSAGES_IN_A_TRANSACTION = 200;
    private static final long PATIENCE_MILLISECONDS = 20_000;

    private final Map<String, Object> request;
    private final ActiveMQConnection connection;
    private final ActiveMQSession session;

    private JmsDriver(Map<String, Object> request, ActiveMQConnection connection) throws JMSException {
        this.request = request;
        this.connection = connection;
        connection.setUseCompression(Boolean.TRUE.equals(request.get("compress")));
        connection.setClientID("driver-" + UUID.randomUUID());
        connection.start();
        session = (ActiveMQSession) connection.createSession(true, Session.SESSION_TRANSACTED);
    }

    public static void main(String[] arguments) throws Exception {
        ActiveMQConnectionFactory factory =
                new ActiveMQConnectionFactory(arguments[1], arguments[2], arguments[0]);
        // Without prefetch, receiveNoWait asks the broker, and does not just look in a local buffer.
        factory.getPrefetchPolicy().setQueuePrefetch(0);
        factory.getRedeliveryPolicy().setMaximumRedeliveries(-1);
        factory.setTrustedPackages(List.of("java.util", "java.lang"));
        factory.setWatchTopicAdvisories(false);
        ObjectMapper json = new ObjectMapper().configure(JsonGenerator.Feature.ESCAPE_NON_ASCII, true);
        BufferedReader requests = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = requests.readLine()) != null; ) {
            Map<String, Object> answer;
            try {
                answer = Map.of("result", serve(factory, json.readValue(line, Map.class)));
            } catch (Exception error) {
                answer = Map.of("error", error.toString());
            }
            System.out.println(json.writeValueAsString(answer));
        }
    }

    /** On a connection of its own, so that a restart of the broker breaks no later request. */
    private static List<?> serve(ConnectionFactory factory, Map<String, Object> request) throws Exception {
        Connection connection = factory.createConnection();
        try {
            return new JmsDriver(request, (ActiveMQConnection) connection).serve();
        } finally {
            connection.close();
        }
    }

    private List<?> serve() throws Exception {
        Destination destination = Messages.destination((String) request.get("destination"));
        return switch ((String) request.get("do")) {
            case "send" -> send(destination);
            case "take" -> take(destination);
            case "reject" -> reject(destination);
            case "list queues" -> queues((javax.jms.Queue) destination);
            default -> throw new IllegalArgumentException("unknown request");
        };
    }

    private List<String> send(Destination destination) throws Exception {
        MessageProducer producer = session.createProducer(destination);
        List<String> ids = new ArrayList<>();
        for (Map<String, Object> spec : (List<Map<String, Object>>) request.get("messages")) {
            Message message = Messages.build(session, spec);
            boolean persistent = (Boolean) spec.getOrDefault("persistent", true);
            int mode = persistent ? DeliveryMode.PERSISTENT : DeliveryMode.NON_PERSISTENT;
            int priority = (Integer) spec.getOrDefault("priority", 4);
            producer.send(message, mode, priority, (Integer) spec.getOrDefault("ttl", 0));
            ids.add(message.getJMSMessageID());
            commitIfDue(ids.size());
        }
        session.commit();
        return ids;
    }

    private List<Object> take(Destination queue) throws Exception {
        MessageConsumer consumer = session.createConsumer(queue, (String) request.get("selector"));
        List<Object> taken = new ArrayList<>();
        for (Message message; (message = next(consumer)) != null; ) {
            taken.add(Messages.describe((ActiveMQMessage) message));
            commitIfDue(taken.size());
        }
        session.commit();
        return taken;
    }

    /** A busy broker can answer one pull with both a message and "empty", so only a second null counts. */
    private static Message next(MessageConsumer consumer) throws JMSException {
        Message message = consumer.receiveNoWait();
        return message != null ? message : consumer.receiveNoWait();
    }

    /** Sends any messages, then fails `count` of them for good, so that the broker dead-letters each. */
    private List<String> reject(Destination destination) throws Exception {
        connection.getRedeliveryPolicy().setMaximumRedeliveries(0);
        MessageConsumer consumer = destination instanceof Topic topic
                ? session.createDurableSubscriber(topic, "subscriber")
                : session.createConsumer(destination);
        send(destination);
        List<String> ids = new ArrayList<>();
        while (ids.size() < (Integer) request.get("count")) {
            ids.add(consumer.receive(PATIENCE_MILLISECONDS).getJMSMessageID());
            session.rollback();
        }
        session.commit();
        return ids;
    }

    /** The broker announces the queues that exist, and then `last`, which is new. */
    private List<String> queues(javax.jms.Queue last) throws JMSException {
        MessageConsumer announcements = session.createConsumer(AdvisorySupport.QUEUE_ADVISORY_TOPIC);
        session.createProducer(last);
        List<String> names = new ArrayList<>();
        while (!names.contains(last.getQueueName())) {
            ActiveMQMessage advisory = (ActiveMQMessage) announcements.receive(PATIENCE_MILLISECONDS);
            names.add(((DestinationInfo) advisory.getDataStructure()).getDestination().getPhysicalName());
        }
        return names;
    }

    private void commitIfDue(int messages) throws JMSException {
        if (messages % MESSAGES_IN_A_TRANSACTION == 0) {
            session.commit();
        }
    }
}
