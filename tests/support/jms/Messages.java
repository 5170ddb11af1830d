import java.net.URL;
import java.util.*;
import javax.jms.*;
import org.apache.activemq.ActiveMQSession;
import org.apache.activemq.command.*;
import org.fusesource.hawtbuf.UTF8Buffer;

/** JMS messages to and from JSON-ready maps. A typed value is a pair, such as ["short", "7"]. */
@SuppressWarnings("unchecked")
final class Messages {
    static javax.jms.Message build(ActiveMQSession session, Map<String, Object> spec) throws Exception {
        var message = (ActiveMQMessage) withBody(session, (String) spec.get("kind"), spec.get("body"));
        for (var each : ((Map<String, Object>) spec.getOrDefault("properties", Map.of())).entrySet()) {
            message.setProperty(each.getKey(), value(each.getValue()));
        }
        message.setJMSCorrelationID((String) spec.get("correlation_id"));
        message.setJMSType((String) spec.get("type"));
        message.setGroupID((String) spec.get("group"));
        message.setGroupSequence((Integer) spec.getOrDefault("group_sequence", 0));
        if (spec.get("reply_to") != null) {
            message.setJMSReplyTo(destination((String) spec.get("reply_to")));
        }
        return message;
    }

    static ActiveMQDestination destination(String name) {
        return ActiveMQDestination.createDestination(name, ActiveMQDestination.QUEUE_TYPE);
    }

    static Map<String, Object> describe(ActiveMQMessage message) throws Exception {
        Map<String, Object> found = new TreeMap<>();
        describeBody(message, found);
        found.put("properties", ((List<Object>) typed(message.getProperties())).get(1));
        found.put("id", message.getJMSMessageID());
        found.put("correlation_id", message.getJMSCorrelationID());
        found.put("type", message.getJMSType());
        found.put("group", message.getGroupID());
        found.put("group_sequence", message.getGroupSequence());
        found.put("reply_to", Objects.toString(message.getJMSReplyTo(), null));
        found.put("priority", message.getJMSPriority());
        found.put("persistent", message.isPersistent());
        found.put("compressed", message.isCompressed());
        found.put("timestamp", message.getJMSTimestamp());
        found.put("expiration", message.getJMSExpiration());
        found.put("redeliveries", message.getRedeliveryCounter());
        found.put("original_destination", Objects.toString(message.getOriginalDestination(), null));
        return found;
    }

    private static javax.jms.Message withBody(ActiveMQSession session, String kind, Object body)
            throws Exception {
        switch (kind) {
            case "text":
                return session.createTextMessage((String) body);
            case "bytes":
                BytesMessage bytes = session.createBytesMessage();
                bytes.writeBytes(HexFormat.of().parseHex((String) body));
                return bytes;
            case "map":
                MapMessage map = session.createMapMessage();
                for (var each : ((Map<String, Object>) body).entrySet()) {
                    map.setObject(each.getKey(), value(each.getValue()));
                }
                return map;
            case "stream":
                StreamMessage stream = session.createStreamMessage();
                for (Object each : (List<Object>) body) {
                    stream.writeObject(value(each));
                }
                return stream;
            case "object":
                return session.createObjectMessage(new ArrayList<>((List<String>) body));
            case "blob":
                return session.createBlobMessage(new URL((String) body));
            case "advisory":
                ActiveMQMessage advisory = new ActiveMQMessage();
                advisory.setDataStructure(new SessionInfo(new SessionId(new ConnectionId((String) body), 1)));
                return advisory;
            default:
                return session.createMessage();
        }
    }

    private static void describeBody(ActiveMQMessage message, Map<String, Object> found) throws Exception {
        String kind = "message";
        Object body = null;
        if (message instanceof TextMessage text) {
            kind = "text";
            body = text.getText();
        } else if (message instanceof BytesMessage bytes) {
            byte[] data = new byte[(int) bytes.getBodyLength()];
            bytes.readBytes(data);
            kind = "bytes";
            body = HexFormat.of().formatHex(data);
        } else if (message instanceof ActiveMQMapMessage map) {
            kind = "map";
            body = ((List<Object>) typed(map.getContentMap())).get(1);
        } else if (message instanceof StreamMessage stream) {
            kind = "stream";
            body = items(stream);
        } else if (message instanceof ObjectMessage object) {
            kind = "object";
            body = object.getObject();
        } else if (message instanceof ActiveMQBlobMessage blob) {
            kind = "blob";
            body = blob.getRemoteBlobUrl();
        }
        found.put("kind", kind);
        found.put("body", body);
    }

    private static List<Object> items(StreamMessage stream) throws JMSException {
        List<Object> items = new ArrayList<>();
        try {
            while (true) {
                items.add(typed(stream.readObject()));
            }
        } catch (MessageEOFException end) {
            return items;
        }
    }

    private static Object value(Object pair) {
        String type = (String) ((List<Object>) pair).get(0);
        Object content = ((List<Object>) pair).get(1);
        String text = String.valueOf(content);
        return switch (type) {
            case "null" -> null;
            case "boolean" -> Boolean.valueOf(text);
            case "byte" -> Byte.valueOf(text);
            case "short" -> Short.valueOf(text);
            case "integer" -> Integer.valueOf(text);
            case "long" -> Long.valueOf(text);
            case "float" -> Float.valueOf(text);
            case "double" -> Double.valueOf(text);
            case "character" -> text.charAt(0);
            case "bytes" -> HexFormat.of().parseHex(text);
            case "list" -> new ArrayList<>(((List<Object>) content).stream().map(Messages::value).toList());
            case "map" -> {
                Map<String, Object> map = new HashMap<>();
                ((Map<String, Object>) content).forEach((name, each) -> map.put(name, value(each)));
                yield map;
            }
            default -> text;
        };
    }

    private static Object typed(Object value) {
        if (value == null) {
            return Arrays.asList("null", null);
        } else if (value instanceof UTF8Buffer text) {
            return List.of("string", text.toString());
        } else if (value instanceof byte[] data) {
            return List.of("bytes", HexFormat.of().formatHex(data));
        } else if (value instanceof List<?> items) {
            return List.of("list", items.stream().map(Messages::typed).toList());
        } else if (value instanceof Map<?, ?> fields) {
            Map<Object, Object> map = new TreeMap<>();
            fields.forEach((name, each) -> map.put(name, typed(each)));
            return List.of("map", map);
        }
        return List.of(value.getClass().getSimpleName().toLowerCase(Locale.ROOT), value.toString());
    }
}
